#include "cli/ports.h"

#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <system_error>

#include "base/error.h"

namespace sluice::cli {
namespace {

// Returns errno, or 0.
int try_bind(const addrinfo& address) {
  const int socket = ::socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (socket < 0) return errno;
  const int on = 1;  // the last run's closing connections do not hold the port
  ::setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  const int error = ::bind(socket, address.ai_addr, address.ai_addrlen) == 0 ? 0 : errno;
  ::close(socket);
  return error;
}

}  // namespace

void check_can_listen(const std::string& host, int port, std::string_view port_flag,
                      std::string_view host_flag) {
  const addrinfo hints{.ai_flags = AI_PASSIVE | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int status = ::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found);
  if (status != 0) {
    throw Error("{} '{}' cannot be resolved: {}", host_flag, host, ::gai_strerror(status));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> addresses(found, ::freeaddrinfo);

  // A name may also stand for an address of a family that is switched off, such as ::1.
  int error = 0;
  bool port_at_fault = false;
  for (const addrinfo* address = found; address && !port_at_fault; address = address->ai_next) {
    error = try_bind(*address);
    if (error == 0) return;
    port_at_fault = error == EADDRINUSE || error == EACCES;
  }
  throw Error("cannot listen on {}: {}; choose another {}", join_host_port(host, port),
              std::generic_category().message(error), port_at_fault ? port_flag : host_flag);
}

std::string join_host_port(std::string_view host, int port) {
  if (host.find(':') != std::string_view::npos) return fmt::format("[{}]:{}", host, port);
  return fmt::format("{}:{}", host, port);
}

}  // namespace sluice::cli

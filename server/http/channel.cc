#include "server/http/channel.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>

#include "base/error.h"
#include "base/log.h"
#include "server/access/tls.h"

namespace sluice::server::http {
namespace {

using Status = Transfer::Status;

Transfer outcome_of_call(ssize_t result, Status if_blocked) {
  if (result > 0) return {.bytes = static_cast<std::size_t>(result)};
  return {result < 0 && (errno == EAGAIN || errno == EINTR) ? if_blocked : Status::kEnded};
}

iovec piece(std::string_view bytes) { return {const_cast<char*>(bytes.data()), bytes.size()}; }

}  // namespace

Channel::Channel(int descriptor, const Tls* tls)
    : descriptor_(descriptor), session_(nullptr, ::SSL_free) {
  if (tls == nullptr) return;
  session_.reset(::SSL_new(tls->context()));
  SLUICE_CHECK(session_ && ::SSL_set_fd(session_.get(), descriptor) == 1);
  ::SSL_set_accept_state(session_.get());
}

Transfer Channel::read(std::span<char> out) {
  if (!session_) {
    return outcome_of_call(::recv(descriptor_, out.data(), out.size(), 0), Status::kAwaitReadable);
  }
  std::size_t bytes = 0;
  const int result = ::SSL_read_ex(session_.get(), out.data(), out.size(), &bytes);
  return outcome_of_tls(result, bytes);
}

Transfer Channel::write(std::string_view first, std::string_view second) {
  if (!session_) {
    std::array<iovec, 2> pieces = {piece(first), piece(second)};
    const msghdr message{.msg_iov = pieces.data(), .msg_iovlen = pieces.size()};
    return outcome_of_call(::sendmsg(descriptor_, &message, MSG_NOSIGNAL), Status::kAwaitWritable);
  }
  const std::string_view next = first.empty() ? second : first;
  std::size_t bytes = 0;
  const int result = ::SSL_write_ex(session_.get(), next.data(), next.size(), &bytes);
  return outcome_of_tls(result, bytes);
}

bool Channel::has_decrypted_input() const { return session_ && ::SSL_pending(session_.get()) > 0; }

void Channel::end_output() {
  if (session_) {
    ::SSL_shutdown(session_.get());
    ::ERR_clear_error();
  }
  ::shutdown(descriptor_, SHUT_WR);
}

// Leaves the thread's error queue empty, or the next connection would be blamed for what is in it.
Transfer Channel::outcome_of_tls(int result, std::size_t bytes) {
  const int error = ::SSL_get_error(session_.get(), result);
  const char* reason = ::ERR_reason_error_string(::ERR_peek_error());
  ::ERR_clear_error();
  switch (error) {
    case SSL_ERROR_NONE: return {.bytes = bytes};
    case SSL_ERROR_WANT_READ: return {Status::kAwaitReadable};
    case SSL_ERROR_WANT_WRITE: return {Status::kAwaitWritable};
    default:
      if (reason != nullptr) log::debug("a TLS connection ended: {}", reason);
      return {Status::kEnded};
  }
}

}  // namespace sluice::server::http

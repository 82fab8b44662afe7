// The bytes of a non-blocking socket, through TLS or not. Waiting is left to the caller, so one
// connection class serves both, and Asio's TLS templates need not be compiled.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

struct ssl_st;  // NOLINT(readability-identifier-naming): OpenSSL's SSL

namespace sluice::server {
class Tls;
}

namespace sluice::server::http {

struct Transfer {
  enum class Status : std::uint8_t { kMoved, kAwaitReadable, kAwaitWritable, kEnded };

  Status status = Status::kMoved;
  std::size_t bytes = 0;
};

// It does not own the descriptor, and must not be used once that is closed. OpenSSL writes without
// MSG_NOSIGNAL, so with TLS the process must ignore SIGPIPE.
class Channel {
 public:
  // `tls` may be null.
  Channel(int descriptor, const Tls* tls);

  // The first reads also shake hands.
  Transfer read(std::span<char> out);

  // Sends a leading part of the two. After a wait, it must be called with the same ones.
  Transfer write(std::string_view first, std::string_view second);

  // Whether read() has bytes that the socket no longer shows.
  bool has_decrypted_input() const;

  // Tells the client that nothing will follow.
  void end_output();

 private:
  Transfer outcome_of_tls(int result, std::size_t bytes);

  int descriptor_;
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> session_;
};

}  // namespace sluice::server::http

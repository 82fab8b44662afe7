#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

struct ssl_ctx_st;  // NOLINT(readability-identifier-naming): OpenSSL's SSL_CTX

namespace sluice::server {

enum class ClientCertificates : std::uint8_t {
  kNotAsked,
  kOptional,  // one that is sent must be valid
  kRequired,
};

// All are PEM.
struct TlsFiles {
  std::filesystem::path chain;        // the server's certificate, then any intermediates
  std::filesystem::path key;          // empty if it is in `chain`
  std::filesystem::path authorities;  // that sign clients' certificates; may be empty
  ClientCertificates clients = ClientCertificates::kNotAsked;
};

// The server's identity, checked once for both protocols. HTTP uses the context and gRPC the text.
class Tls {
 public:
  struct Pem {
    std::string chain;
    std::string key;
    std::string authorities;
  };

  // Throws an Error that names the file at fault.
  explicit Tls(const TlsFiles& files);

  ssl_ctx_st* context() const { return context_.get(); }
  const Pem& pem() const { return pem_; }
  ClientCertificates clients() const { return clients_; }

 private:
  void load_identity(const std::filesystem::path& chain, const std::filesystem::path& key);
  void load_authorities(const std::filesystem::path& authorities);

  std::unique_ptr<ssl_ctx_st, void (*)(ssl_ctx_st*)> context_;
  Pem pem_;
  ClientCertificates clients_;
};

}  // namespace sluice::server

#include "server/access/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <array>

#include "base/error.h"
#include "base/file.h"

namespace sluice::server {
namespace {

// The first of OpenSSL's queued errors, which is the cause of the others.
std::string openssl_reason() {
  const char* reason = ::ERR_reason_error_string(::ERR_get_error());
  ::ERR_clear_error();
  return reason != nullptr ? reason : "unknown cause";
}

int verify_mode(ClientCertificates clients) {
  switch (clients) {
    case ClientCertificates::kNotAsked: return SSL_VERIFY_NONE;
    case ClientCertificates::kOptional: return SSL_VERIFY_PEER;
    case ClientCertificates::kRequired: break;
  }
  return SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT;
}

}  // namespace

Tls::Tls(const TlsFiles& files)
    : context_(::SSL_CTX_new(::TLS_server_method()), ::SSL_CTX_free), clients_(files.clients) {
  if (!context_) throw Error("cannot set up TLS: {}", openssl_reason());
  SSL_CTX_set_min_proto_version(context(), TLS1_2_VERSION);
  // Without renegotiation, a write never has to wait for a read.
  ::SSL_CTX_set_options(context(), SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_mode(context(), SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_RELEASE_BUFFERS);
  ::SSL_CTX_set_verify(context(), verify_mode(clients_), nullptr);
  // Unless sessions have a name, resuming one fails the handshake when clients are verified.
  constexpr std::array<unsigned char, 1> kSessionName = {'s'};
  ::SSL_CTX_set_session_id_context(context(), kSessionName.data(), kSessionName.size());

  load_identity(files.chain, files.key.empty() ? files.chain : files.key);
  if (!files.authorities.empty()) load_authorities(files.authorities);
}

void Tls::load_identity(const std::filesystem::path& chain, const std::filesystem::path& key) {
  pem_.chain = read_file(chain);
  pem_.key = read_file(key);
  // OpenSSL would ask the terminal for its passphrase.
  if (pem_.key.find("ENCRYPTED PRIVATE KEY-") != std::string::npos ||
      pem_.key.find("Proc-Type: 4,ENCRYPTED") != std::string::npos) {
    throw Error("{}: the key is encrypted; 'openssl pkey' removes the passphrase", key.string());
  }
  // The key goes first, so that one which does not match is only found by the last check.
  if (::SSL_CTX_use_PrivateKey_file(context(), key.c_str(), SSL_FILETYPE_PEM) != 1) {
    throw Error("{}: no usable PEM private key ({})", key.string(), openssl_reason());
  }
  if (::SSL_CTX_use_certificate_chain_file(context(), chain.c_str()) != 1) {
    throw Error("{}: no usable PEM certificate ({})", chain.string(), openssl_reason());
  }
  if (::SSL_CTX_check_private_key(context()) != 1) {
    throw Error("{}: not the key of the first certificate in {}", key.string(), chain.string());
  }
}

void Tls::load_authorities(const std::filesystem::path& authorities) {
  pem_.authorities = read_file(authorities);
  if (::SSL_CTX_load_verify_locations(context(), authorities.c_str(), nullptr) != 1) {
    throw Error("{}: no usable PEM certificate ({})", authorities.string(), openssl_reason());
  }
  // Tells a client with several certificates which to send.
  ::SSL_CTX_set_client_CA_list(context(), ::SSL_load_client_CA_file(authorities.c_str()));
}

}  // namespace sluice::server

// The flags that say who may use a server, and how much of it.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "cli/flags/flag.h"
#include "server/listen_options.h"
#include "server/pipeline.h"

namespace sluice::cli {

struct AccessOptions {
  std::vector<std::string> keys;
  std::filesystem::path key_file;
  bool metrics_need_key = false;
  server::KeyLimits key_limits;
  server::TlsFiles tls;
  server::http::Cors cors;
};

Flags access_flags(AccessOptions& options);
Flags limit_flags(server::ListenOptions& listen, server::PipelineOptions& pipeline);

// Reads the keys and certificates into the server's options, and warns if it would be open to the
// network. Throws an Error, which never quotes a key.
void apply_access(const AccessOptions& options, server::ListenOptions& listen,
                  server::PipelineOptions& pipeline);

}  // namespace sluice::cli

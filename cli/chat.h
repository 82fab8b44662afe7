#pragma once

#include <string>

#include "base/log.h"
#include "cli/flags/flag.h"
#include "cli/model.h"
#include "server/request.h"

namespace sluice::cli {

struct ChatOptions {
  ModelOptions model;
  std::string system;
  server::GenerationOptions generation;
  log::Level log_level = log::Level::kWarning;
};

Flags flags_for(ChatOptions& options);

// Takes each line of stdin as a message. Replies go to stdout, and everything else to stderr.
int run(const ChatOptions& options);

}  // namespace sluice::cli

// The help and the reference, both laid out from the tables of flags.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "cli/flags/flag.h"

namespace sluice::cli {

struct CommandHelp {
  std::string_view name;
  std::string_view summary;
  Flags flags;  // the first may be given without its name
};

// Lists the flags whose name or heading holds `keyword`. Throws Error if none does.
std::string format_help(const CommandHelp& command, std::string_view keyword);

// The text of docs/flags.md.
std::string format_reference(std::span<const CommandHelp> commands);

}  // namespace sluice::cli

#include "tests/gpusim/machine/program.h"

namespace sim {

std::string_view file_name(const Module& module, SourceLine source) {
  const auto file = module.files.find(source.file);
  if (file == module.files.end()) return "?";
  return file->second.substr(file->second.rfind('/') + 1);
}

std::string quote(const Statement& statement) {
  std::string text;
  for (const char c : statement.text) {
    if (c > ' ') {
      text += c;
    } else if (!text.ends_with(' ')) {
      text += ' ';
    }
  }
  return text;
}

}  // namespace sim

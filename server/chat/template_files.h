// Finds a model's chat template and special tokens, in every place that transformers has kept them
// and in GGUF.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "server/chat/chat_template.h"

namespace sluice::server {

struct TemplateSource {
  std::string text;
  std::string origin;  // the file or flag, for messages
};

struct TemplateFiles {
  std::optional<TemplateSource> plain;
  std::optional<TemplateSource> with_tools;
  SpecialTokens special_tokens;
};

// The arguments are those of ChatTemplate::load().
TemplateFiles read_template_files(const std::filesystem::path& folder,
                                  const std::string& replacement);
TemplateFiles read_template_files(const Gguf& file, const std::string& replacement);

}  // namespace sluice::server

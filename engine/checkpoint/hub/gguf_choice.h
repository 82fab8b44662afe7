// A repository holds many GGUF files, so a model's name has to choose among them.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "engine/checkpoint/hub/listings.h"

namespace sluice::engine::hub {

// "owner/name", "owner/name:Q4_K_M" or "owner/name/file.gguf". Neither part is checked.
struct ModelName {
  explicit ModelName(std::string_view text);

  std::string_view id;
  std::optional<std::string_view> gguf;  // a tag or a file's path
};

// The one model file that a tag or path stands for. choose_gguf throws Error if there is no such.
std::optional<std::string> find_gguf(const FileNames& files, std::string_view choice);
std::string choose_gguf(const FileNames& files, std::string_view choice);

// For messages. Empty if there is no GGUF model.
std::string list_ggufs(const FileNames& files);

}  // namespace sluice::engine::hub

// The three JSON documents that list a model's files. No name that is returned can leave a folder.
#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace sluice::engine::hub {

using FileNames = std::set<std::string>;

struct Listing {
  std::string commit;
  FileNames files;
};

// The answer to /api/models/ID/revision/REVISION. Empty if it is not one.
std::optional<Listing> parse_model_info(std::string_view json);

// The trees/COMMIT.json that recent versions of huggingface_hub keep. Empty if absent or
// unreadable.
std::optional<FileNames> read_tree(const std::filesystem::path& path);

// The files named by a model.safetensors.index.json. Throws Error if one is not safetensors.
FileNames read_shard_names(const std::filesystem::path& index);

}  // namespace sluice::engine::hub

#include "engine/checkpoint/hub/listings.h"

#include <fstream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/file.h"
#include "engine/checkpoint/hub/names.h"

namespace sluice::engine::hub {
namespace {

using Json = nlohmann::json;

// Null if `object` is not one or lacks the key.
const Json& member(const Json& object, const char* key) {
  static const Json kAbsent;
  const auto entry = object.find(key);
  return entry == object.end() ? kAbsent : *entry;
}

std::string text_of(const Json& value) { return value.is_string() ? value.get<std::string>() : ""; }

Json parse(std::string_view text) { return Json::parse(text, nullptr, /*allow_exceptions=*/false); }

}  // namespace

std::optional<Listing> parse_model_info(std::string_view json) {
  const Json info = parse(json);
  Listing listing{.commit = text_of(member(info, "sha"))};
  if (!is_sha1(listing.commit) || !member(info, "siblings").is_array()) return std::nullopt;
  for (const Json& sibling : member(info, "siblings")) {
    const std::string name = text_of(member(sibling, "rfilename"));
    if (is_contained_path(name)) listing.files.insert(name);
  }
  return listing;
}

std::optional<FileNames> read_tree(const std::filesystem::path& path) {
  std::string text;
  std::getline(std::ifstream(path), text, '\0');
  const Json tree = parse(text);
  const Json& files = member(tree, "files");
  if (member(tree, "format_version") != 1 || !files.is_object()) return std::nullopt;
  FileNames names;
  for (const auto& [name, details] : files.items()) {
    if (is_contained_path(name)) names.insert(name);
  }
  return names;
}

FileNames read_shard_names(const std::filesystem::path& index) {
  const Json document = parse(read_file(index));
  const Json& weight_map = member(document, "weight_map");
  if (!weight_map.is_object() || weight_map.empty()) {
    throw Error("{}: not a JSON object with a weight_map", index.string());
  }
  FileNames names;
  for (const Json& value : weight_map) {
    const std::string name = text_of(value);
    if (!is_contained_path(name) || !name.ends_with(".safetensors")) {
      throw Error("{}: {} is not a .safetensors file in the model's folder", index.string(),
                  Json(name).dump());
    }
    names.insert(name);
  }
  return names;
}

}  // namespace sluice::engine::hub

// A safetensors file is a u64 length, that much JSON describing the tensors, and then their bytes.

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "engine/checkpoint/checkpoint.h"

namespace sluice::engine {
namespace {

namespace fs = std::filesystem;
using kernels::DType;
using nlohmann::json;

constexpr std::uint64_t kLargestHeader = 100'000'000;  // the format's own limit

// Not weights but caches, which old versions of transformers saved along with them.
constexpr std::array kDerivedSuffixes{".rotary_emb.inv_freq", ".attn.bias", ".attn.masked_bias"};

struct Entry {
  std::shared_ptr<const File> file;
  std::string dtype;
  Shape shape;
  std::uint64_t begin = 0;  // in the file
  std::uint64_t end = 0;
  bool taken = false;
};

std::string read_header(const File& file) {
  const std::string path = file.path().string();
  std::uint64_t length = 0;
  file.read(0, std::as_writable_bytes(std::span(&length, 1)));
  if (std::string_view(reinterpret_cast<const char*>(&length), sizeof length) == "version ") {
    throw Error("{}: is a Git LFS pointer, not the weights; run `git lfs pull`", path);
  }
  if (length > kLargestHeader) throw Error("{}: not a safetensors file", path);
  std::string header(length, '\0');
  file.read(sizeof length, std::as_writable_bytes(std::span(header)));
  return header;
}

std::map<std::string, Entry> read_entries(const fs::path& path) {
  const auto file = std::make_shared<const File>(path);
  const std::string header = read_header(*file);
  const std::uint64_t data_start = sizeof(std::uint64_t) + header.size();
  const json descriptions = parse_json_object(header, path);
  std::map<std::string, Entry> entries;
  for (const auto& [name, description] : descriptions.items()) {
    if (name == "__metadata__") continue;
    Entry entry{file};
    std::array<std::uint64_t, 2> offsets{};
    try {
      description.at("dtype").get_to(entry.dtype);
      description.at("shape").get_to(entry.shape);
      description.at("data_offsets").get_to(offsets);
    } catch (const json::exception&) {
      throw Error("{}: tensor {} lacks a valid dtype, shape or data_offsets", path.string(), name);
    }
    if (std::ranges::max(offsets) > file->size() - data_start) {
      throw Error("{}: truncated: tensor {} ends past the file's {} bytes; download it again",
                  path.string(), name, file->size());
    }
    entry.begin = data_start + offsets[0];
    entry.end = data_start + offsets[1];
    entries.emplace(name, std::move(entry));
  }
  return entries;
}

void check_no_overlap(const std::map<std::string, Entry>& entries, const fs::path& path) {
  std::vector<std::pair<std::uint64_t, std::uint64_t>> extents;
  extents.reserve(entries.size());
  for (const auto& [name, entry] : entries) extents.emplace_back(entry.begin, entry.end);
  std::ranges::sort(extents);
  for (std::size_t i = 1; i < extents.size(); ++i) {
    if (extents[i].first < extents[i - 1].second) {
      throw Error("{}: two tensors overlap at byte {}", path.string(), extents[i].first);
    }
  }
}

std::set<std::string> read_shard_names(const fs::path& index) {
  const json contents = parse_json_object(read_file(index), index);
  if (!contents.contains("weight_map") || !contents["weight_map"].is_object()) {
    throw Error("{}: weight_map is missing", index.string());
  }
  std::set<std::string> names;
  for (const auto& [tensor, shard] : contents["weight_map"].items()) {
    const fs::path name = shard.is_string() ? shard.get<std::string>() : "";
    if (name.empty() || name.is_absolute() || std::ranges::count(name, "..") > 0) {
      throw Error("{}: tensor {} is not mapped to a file in this folder", index.string(), tensor);
    }
    names.insert(name);
  }
  return names;
}

DType parse_dtype(const std::string& dtype, const std::string& origin) {
  if (dtype == "BF16") return DType::kBF16;
  if (dtype == "F16") return DType::kF16;
  if (dtype == "F32") return DType::kF32;
  throw Error("{} has dtype {}; BF16, F16 and F32 are supported", origin, dtype);
}

class Safetensors final : public Checkpoint {
 public:
  Safetensors(fs::path listing, const std::set<std::string>& shards)
      : listing_(std::move(listing)) {
    for (const std::string& shard : shards) {
      const fs::path path = listing_.parent_path() / shard;
      std::map<std::string, Entry> added = read_entries(path);
      check_no_overlap(added, path);
      entries_.merge(added);
      if (!added.empty()) {
        throw Error("{}: tensor {} is in another shard too", path.string(), added.begin()->first);
      }
    }
  }

  bool contains(const std::string& name) const override { return entries_.contains(name); }

  Tensor take(const std::string& name, const Shape& shape) override {
    if (!contains(name)) {
      throw Error("{}: tensor {}, which config.json calls for, is missing", listing_.string(),
                  name);
    }
    Entry& entry = entries_.at(name);
    std::string origin = fmt::format("{}: tensor {}", entry.file->path().string(), name);
    const DType type = parse_dtype(entry.dtype, origin);
    if (entry.shape != shape) {
      throw Error("{} has shape {}, but config.json calls for {}", origin, entry.shape, shape);
    }
    std::uint64_t bytes = size_of(type);
    for (const std::int64_t extent : shape) bytes *= extent;
    if (entry.end - entry.begin != bytes) {
      throw Error("{} needs {} bytes, which its data_offsets do not span", origin, bytes);
    }
    entry.taken = true;
    return {
        std::move(origin), type,
        [file = entry.file, begin = entry.begin](std::uint64_t offset, std::span<std::byte> out) {
          file->read(begin + offset, out);
        }};
  }

  void check_nothing_left() const override {
    for (const auto& [name, entry] : entries_) {
      const auto ends_name = [&name](const char* suffix) { return name.ends_with(suffix); };
      if (entry.taken || std::ranges::any_of(kDerivedSuffixes, ends_name)) continue;
      throw Error("{}: tensor {} is no part of the model that config.json describes",
                  entry.file->path().string(), name);
    }
  }

 private:
  fs::path listing_;  // the index, or the only file
  std::map<std::string, Entry> entries_;
};

}  // namespace

std::unique_ptr<Checkpoint> open_safetensors(const fs::path& folder) {
  const fs::path single = folder / "model.safetensors";
  const fs::path index = folder / "model.safetensors.index.json";
  if (is_present(single))
    return std::make_unique<Safetensors>(single, std::set{single.filename().string()});
  if (is_present(index)) return std::make_unique<Safetensors>(index, read_shard_names(index));
  for (const char* pickle : {"pytorch_model.bin", "pytorch_model.bin.index.json"}) {
    if (!is_present(folder / pickle)) continue;
    throw Error("{}: pickled weights can run code and are never loaded; save them as safetensors",
                (folder / pickle).string());
  }
  throw Error("{}: no such file, and no {}", single.string(), index.filename().string());
}

}  // namespace sluice::engine

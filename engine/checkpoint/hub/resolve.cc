#include "engine/checkpoint/hub/resolve.h"

#include <algorithm>
#include <array>
#include <optional>

#include "base/error.h"
#include "base/log.h"
#include "engine/checkpoint/hub/cache.h"
#include "engine/checkpoint/hub/listings.h"
#include "engine/checkpoint/hub/names.h"
#include "engine/checkpoint/hub/remote.h"
#include "engine/checkpoint/hub/settings.h"

namespace sluice::engine::hub {
namespace {

namespace fs = std::filesystem;

constexpr const char* kConfig = "config.json";
constexpr const char* kTokenizer = "tokenizer.json";
constexpr const char* kWeights = "model.safetensors";
constexpr const char* kIndex = "model.safetensors.index.json";

// Fetched if the model has them. Serving without one that exists would give wrong answers quietly.
constexpr std::array kSmallFiles = {
    kConfig,
    "generation_config.json",
    "hf_quant_config.json",
    "quant_config.json",
    "quantize_config.json",
    "chat_template.jinja",
    "chat_template.json",
    "special_tokens_map.json",
    "tokenizer_config.json",
    kTokenizer,
};

bool is_named_template(std::string_view file) {
  return file.starts_with("additional_chat_templates/") && file.ends_with(".jinja");
}

// Says what is wrong with the model before anything large is downloaded.
void check_servable(const FileNames& files, bool want_weights) {
  const auto has_any = [&](std::string_view ending) {
    return std::ranges::any_of(files, [&](const auto& file) { return file.ends_with(ending); });
  };
  if (want_weights && !files.contains(kWeights) && !files.contains(kIndex)) {
    if (has_any(".gguf")) throw Error("has only GGUF weights; use a safetensors version");
    if (!has_any(".safetensors") && (has_any(".bin") || has_any(".pt") || has_any(".pth"))) {
      throw Error("has only pickled weights, which can run code; use a safetensors version");
    }
    throw Error("has neither {} nor {}", kWeights, kIndex);
  }
  if (!files.contains(kConfig)) throw Error("has no {}", kConfig);
  if (want_weights && !files.contains(kTokenizer)) throw Error("has no {}", kTokenizer);
}

class Resolver {
 public:
  Resolver(std::string_view model_id, const ResolveOptions& options)
      : settings_(Settings::from_environment()),
        model_id_(model_id),
        revision_(options.revision.empty() ? "main" : options.revision),
        refresh_(!options.revision.empty() && !is_sha1(options.revision)),
        want_weights_(options.want_weights),
        cache_dir_(options.download_dir.empty() ? settings_.cache_dir : options.download_dir),
        cache_(cache_dir_, model_id) {}

  fs::path run() const {
    const std::optional<std::string> cached = cache_.commit_of(revision_);
    const std::string lacking = cached ? first_lacking(*cached) : kConfig;
    const bool is_usable = cached && lacking.empty();
    if (is_usable && (settings_.offline || (!refresh_ && is_known_complete(*cached)))) {
      return cache_.snapshot(*cached);
    }
    if (settings_.offline) {
      throw Error(
          "not a folder, {} of revision {} is not in {}, and HF_HUB_OFFLINE forbids downloads",
          lacking, revision_, cache_dir_.string());
    }

    Remote remote(settings_, model_id_);
    Listing listing;
    try {
      listing = remote.list(revision_, /*insist=*/!is_usable);
    } catch (const Error& error) {
      if (!is_usable) throw;
      log::warning("{}: using the cached copy unchecked: {}", model_id_, error.what());
      return cache_.snapshot(*cached);
    }
    download(remote, listing);
    // Last, so that an update that is cut short leaves the old version in use.
    cache_.set_commit(revision_, listing.commit);
    return cache_.snapshot(listing.commit);
  }

 private:
  // A file without which the model cannot load, or empty.
  std::string first_lacking(const std::string& commit) const {
    if (!cache_.has(commit, kConfig)) return kConfig;
    if (!want_weights_) return {};
    if (!cache_.has(commit, kTokenizer)) return kTokenizer;
    if (cache_.has(commit, kWeights)) return {};
    if (!cache_.has(commit, kIndex)) return kWeights;
    for (const std::string& shard : read_shard_names(cache_.snapshot(commit) / kIndex)) {
      if (!cache_.has(commit, shard)) return shard;
    }
    return {};
  }

  // Another program may have fetched only part of a snapshot, so a small file that is not there
  // has to be on record as not existing.
  bool is_known_complete(const std::string& commit) const {
    const std::optional<FileNames> tree = read_tree(cache_.tree(commit));
    return std::ranges::all_of(kSmallFiles, [&](const char* file) {
      return cache_.has(commit, file) || cache_.is_known_absent(commit, file) ||
             (tree && !tree->contains(file));
    });
  }

  void download(Remote& remote, const Listing& listing) const {
    const auto& [commit, files] = listing;
    check_servable(files, want_weights_);
    // These go first because nothing in the cache would show that one is missing.
    for (const std::string& file : files) {
      if (is_named_template(file)) remote.fetch(cache_, commit, file);
    }
    for (const char* file : kSmallFiles) {
      if (files.contains(file)) {
        remote.fetch(cache_, commit, file);
      } else {
        cache_.set_absent(commit, file);
      }
    }
    if (!want_weights_) return;
    if (files.contains(kWeights)) {
      remote.fetch(cache_, commit, kWeights);
      return;
    }
    remote.fetch(cache_, commit, kIndex);
    const FileNames shards = read_shard_names(cache_.snapshot(commit) / kIndex);
    for (const std::string& shard : shards) {
      if (!files.contains(shard)) throw Error("has no {}, which {} names", shard, kIndex);
    }
    for (const std::string& shard : shards) remote.fetch(cache_, commit, shard);
  }

  Settings settings_;
  std::string model_id_;
  std::string revision_;
  bool refresh_;
  bool want_weights_;
  fs::path cache_dir_;
  ModelCache cache_;
};

}  // namespace

fs::path resolve_model(std::string_view id_or_folder, const ResolveOptions& options) {
  std::error_code cause;
  const fs::file_status status = fs::status(id_or_folder, cause);
  if (fs::is_directory(status)) return id_or_folder;
  if (fs::exists(status)) {
    throw Error("{}: is a file; give the folder that holds {}", id_or_folder, kConfig);
  }
  if (!is_model_id(id_or_folder)) {
    throw Error("{}: {}; give a model's folder, or a Hugging Face id such as owner/name",
                id_or_folder, cause.message());
  }
  if (!options.revision.empty() && !is_contained_path(options.revision)) {
    throw Error("--revision {}: not a branch, tag or commit", options.revision);
  }
  try {
    return Resolver(id_or_folder, options).run();
  } catch (const TransientError& error) {
    throw Error("{}: {}; check the network and any proxy, then run again to resume", id_or_folder,
                error.what());
  } catch (const Error& error) {
    throw Error("{}: {}", id_or_folder, error.what());
  } catch (const fs::filesystem_error& error) {
    throw Error("{}: {}: {}; set HF_HOME or --download-dir to a writable folder with room",
                id_or_folder, error.path1().string(), error.code().message());
  }
}

}  // namespace sluice::engine::hub

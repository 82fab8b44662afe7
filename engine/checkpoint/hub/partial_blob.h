#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "engine/checkpoint/hub/cache.h"

struct evp_md_ctx_st;

namespace sluice::engine::hub {

struct BlobInfo {
  std::string hash;  // the SHA-256 of a large file, or git's SHA-1 of a small one
  std::uint64_t size = 0;
};

// A blob on its way into the cache, hashed as it is written. The caller holds the blob's lock.
class PartialBlob {
 public:
  // Takes up whatever an earlier attempt left. Throws Error if the rest will not fit on the disk.
  PartialBlob(std::filesystem::path target, BlobInfo info);

  std::uint64_t size() const { return size_; }
  std::uint64_t missing() const { return info_.size - size_; }

  void append(std::string_view bytes);  // at most missing()
  void clear();

  // Moves the complete blob into place if its hash is right, and otherwise clears it.
  bool publish();

 private:
  void restart_hash();
  void hash(std::string_view bytes);
  void hash_existing_bytes();

  std::filesystem::path target_;
  BlobInfo info_;
  WritableFile file_;
  std::uint64_t size_ = 0;
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> digest_;
};

}  // namespace sluice::engine::hub

#include "engine/checkpoint/hub/partial_blob.h"

#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/file.h"
#include "engine/checkpoint/hub/names.h"
#include "engine/checkpoint/hub/progress.h"

namespace sluice::engine::hub {

PartialBlob::PartialBlob(std::filesystem::path target, BlobInfo info)
    : target_(std::move(target)),
      info_(std::move(info)),
      file_(target_.string() + ".incomplete"),
      digest_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  if (std::filesystem::file_size(file_.path()) > info_.size) file_.clear();
  restart_hash();
  hash_existing_bytes();

  std::error_code unknown;  // then, as on some FUSE mounts, only a failed write can tell
  const std::filesystem::space_info space = std::filesystem::space(file_.path(), unknown);
  if (!unknown && space.capacity > 0 && space.available < missing()) {
    throw Error("{} has {} free and needs {}; make room, or set HF_HOME or --download-dir",
                target_.parent_path().string(), format_size(space.available),
                format_size(missing()));
  }
}

void PartialBlob::restart_hash() {
  const bool is_git_hash = is_sha1(info_.hash);
  if (!digest_ ||
      EVP_DigestInit_ex(digest_.get(), is_git_hash ? EVP_sha1() : EVP_sha256(), nullptr) != 1) {
    throw Error("OpenSSL offers no {} to verify the download", is_git_hash ? "SHA-1" : "SHA-256");
  }
  if (is_git_hash) hash(fmt::format("blob {}{}", info_.size, '\0'));
  size_ = 0;
}

void PartialBlob::hash(std::string_view bytes) {
  SLUICE_CHECK(EVP_DigestUpdate(digest_.get(), bytes.data(), bytes.size()) == 1);
}

void PartialBlob::hash_existing_bytes() {
  const File existing(file_.path());
  for (std::string chunk; size_ < existing.size(); size_ += chunk.size()) {
    chunk.resize(std::min<std::uint64_t>(existing.size() - size_, 1U << 20U));
    existing.read(size_, std::as_writable_bytes(std::span(chunk)));
    hash(chunk);
  }
}

void PartialBlob::append(std::string_view bytes) {
  file_.append(bytes);
  hash(bytes);
  size_ += bytes.size();
}

void PartialBlob::clear() {
  file_.clear();
  restart_hash();
}

bool PartialBlob::publish() {
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  SLUICE_CHECK(EVP_DigestFinal_ex(digest_.get(), digest.data(), &size) == 1);
  std::string hex;
  for (const unsigned char byte : std::span(digest).first(size)) hex += fmt::format("{:02x}", byte);
  if (hex != info_.hash) {
    clear();
    return false;
  }
  file_.publish_as(target_);
  return true;
}

}  // namespace sluice::engine::hub

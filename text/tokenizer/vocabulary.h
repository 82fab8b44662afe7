#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/types.h"

namespace sluice::text {

// A list of strings in one allocation, at four bytes of overhead each. Under 4 GiB in all.
class StringList {
 public:
  void push_back(std::string_view text) {
    bytes_ += text;
    offsets_.push_back(static_cast<std::uint32_t>(bytes_.size()));
  }

  std::size_t size() const { return offsets_.size() - 1; }

  std::string_view operator[](std::size_t index) const {
    return {bytes_.data() + offsets_[index], offsets_[index + 1] - offsets_[index]};
  }

 private:
  std::string bytes_;
  std::vector<std::uint32_t> offsets_ = {0};
};

// The model's pieces and their ids, both ways. Ids may have gaps.
class Vocabulary {
 public:
  // Bounds the tables that are indexed by id. The largest real vocabularies have about 2^18.
  static constexpr TokenId kMaxId = TokenId{1} << 22U;

  // pieces[i] has the id ids[i], which is in [0, kMaxId]. Of two equal pieces the later counts.
  Vocabulary(StringList pieces, std::vector<TokenId> ids);

  std::optional<TokenId> find(std::string_view piece) const;

  // Empty for an id that is not in use.
  std::string_view piece(TokenId id) const;

  int piece_count() const { return static_cast<int>(pieces_.size()); }
  TokenId id_limit() const { return static_cast<TokenId>(entry_of_id_.size()); }

 private:
  static constexpr std::uint32_t kNoEntry = UINT32_MAX;

  std::size_t slot_of(std::string_view piece) const;

  StringList pieces_;
  std::vector<TokenId> ids_;
  std::vector<std::uint32_t> slots_;  // open addressing; indices into pieces_ and ids_
  std::vector<std::uint32_t> entry_of_id_;
};

}  // namespace sluice::text

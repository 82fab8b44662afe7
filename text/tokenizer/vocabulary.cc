#include "text/tokenizer/vocabulary.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <utility>

namespace sluice::text {

Vocabulary::Vocabulary(StringList pieces, std::vector<TokenId> ids)
    : pieces_(std::move(pieces)),
      ids_(std::move(ids)),
      slots_(std::bit_ceil((2 * ids_.size()) + 1), kNoEntry),
      entry_of_id_(ids_.empty() ? 0 : std::ranges::max(ids_) + 1, kNoEntry) {
  for (std::uint32_t entry = 0; entry < ids_.size(); ++entry) {
    slots_[slot_of(pieces_[entry])] = entry;
    entry_of_id_[ids_[entry]] = entry;
  }
}

std::size_t Vocabulary::slot_of(std::string_view piece) const {
  const std::size_t mask = slots_.size() - 1;
  std::size_t slot = std::hash<std::string_view>{}(piece)&mask;
  while (slots_[slot] != kNoEntry && pieces_[slots_[slot]] != piece) slot = (slot + 1) & mask;
  return slot;
}

std::optional<TokenId> Vocabulary::find(std::string_view piece) const {
  const std::uint32_t entry = slots_[slot_of(piece)];
  if (entry == kNoEntry) return std::nullopt;
  return ids_[entry];
}

std::string_view Vocabulary::piece(TokenId id) const {
  if (id < 0 || id >= id_limit() || entry_of_id_[id] == kNoEntry) return {};
  return pieces_[entry_of_id_[id]];
}

}  // namespace sluice::text

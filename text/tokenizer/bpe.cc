#include "text/tokenizer/bpe.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/error.h"
#include "text/utf8.h"

namespace sluice::text {

Bpe::Bpe(Vocabulary vocabulary, const StringList& merges, const BpeOptions& options)
    : vocabulary_(std::move(vocabulary)),
      fuse_unk_(options.fuse_unk),
      ignore_merges_(options.ignore_merges) {
  add_merges(merges);
  for (char32_t code = 0; code < char_ids_.size(); ++code) {
    std::string piece;
    utf8::append(piece, code);
    char_ids_[code] = vocabulary_.find(piece).value_or(kNone);
  }
  fallback_ids_.fill(kNone);
  for (std::size_t byte = 0; options.byte_fallback && byte < fallback_ids_.size(); ++byte) {
    fallback_ids_[byte] = vocabulary_.find(fmt::format("<0x{:02X}>", byte)).value_or(kNone);
  }
  // Some byte-level files name an unknown token that they neither have nor can ever need.
  if (options.unk_token) unk_ = vocabulary_.find(*options.unk_token).value_or(kNone);
}

void Bpe::add_merges(const StringList& merges) {
  const std::size_t count = merges.size() / 2;
  merges_.resize(std::bit_ceil(count + (count / 2) + 1));
  std::string joined;
  for (std::size_t rank = 0; rank < count; ++rank) {
    const auto id_of = [&](std::string_view piece) {
      if (const std::optional<TokenId> id = vocabulary_.find(piece)) return *id;
      throw Error("model.merges[{}] needs the token \"{}\", which model.vocab lacks", rank, piece);
    };
    const std::string_view left = merges[2 * rank];
    const std::string_view right = merges[(2 * rank) + 1];
    const Merge merge{id_of(left), id_of(right), id_of(joined.assign(left).append(right)),
                      static_cast<std::uint32_t>(rank)};
    merges_[slot_of(merge.left, merge.right)] = merge;
  }
}

std::size_t Bpe::slot_of(TokenId left, TokenId right) const {
  constexpr std::uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  const std::uint64_t pair =
      (static_cast<std::uint64_t>(left) << 23U) | static_cast<std::uint64_t>(right);
  const std::size_t mask = merges_.size() - 1;
  for (std::size_t slot = (pair * kGoldenRatio) >> 40U;; ++slot) {
    const Merge& merge = merges_[slot & mask];
    if (merge.merged == kNone || (merge.left == left && merge.right == right)) return slot & mask;
  }
}

void WordEncoder::encode(std::string_view word, const std::vector<bool>* banned,
                         std::vector<TokenId>& out) {
  banned_ = banned;
  if (model_->ignore_merges_) {
    const TokenId whole = model_->vocabulary_.find(word).value_or(Bpe::kNone);
    if (is_usable(whole)) {
      out.push_back(whole);
      return;
    }
  }
  symbols_.clear();
  add_characters(word);
  apply_merges();
  for (std::int32_t at = 0; at < std::ssize(symbols_); at = symbols_[at].next) {
    out.push_back(symbols_[at].id);
  }
}

bool WordEncoder::is_usable(TokenId id) const {
  return id != Bpe::kNone && (banned_ == nullptr || !(*banned_)[id]);
}

void WordEncoder::add_symbol(TokenId id) {
  const auto position = static_cast<std::int32_t>(symbols_.size());
  symbols_.push_back({id, position - 1, position + 1});
}

bool WordEncoder::add_fallback_bytes(std::string_view character) {
  const auto id_of = [&](unsigned char byte) { return model_->fallback_ids_[byte]; };
  if (std::ranges::count(character, Bpe::kNone, id_of) > 0) return false;
  for (const char byte : character) add_symbol(id_of(byte));
  return true;
}

void WordEncoder::add_characters(std::string_view word) {
  // As in `tokenizers`, an unknown token waits for the next character that is in the vocabulary,
  // so fallback bytes can overtake it.
  bool unk_waiting = false;
  for (std::size_t at = 0; at < word.size();) {
    const utf8::Char next = utf8::decode(word, at);
    const std::string_view character = word.substr(at, next.size);
    at += next.size;
    const TokenId id = next.code < model_->char_ids_.size()
                           ? model_->char_ids_[next.code]
                           : model_->vocabulary_.find(character).value_or(Bpe::kNone);
    if (is_usable(id)) {
      if (std::exchange(unk_waiting, false)) add_symbol(model_->unk_);
      add_symbol(id);
    } else if (!add_fallback_bytes(character) && model_->unk_ != Bpe::kNone) {
      if (std::exchange(unk_waiting, true) && !model_->fuse_unk_) add_symbol(model_->unk_);
    }
  }
  if (unk_waiting) add_symbol(model_->unk_);
}

// The merge of the symbol at `position` with its successor, if there is one.
const Bpe::Merge* WordEncoder::merge_at(std::int32_t position) const {
  if (position < 0) return nullptr;
  const Symbol& left = symbols_[position];
  if (left.id == Bpe::kNone || left.next == std::ssize(symbols_)) return nullptr;
  const Bpe::Merge& merge = model_->merge_of(left.id, symbols_[left.next].id);
  return is_usable(merge.merged) ? &merge : nullptr;
}

void WordEncoder::enqueue(std::int32_t position) {
  const Bpe::Merge* merge = merge_at(position);
  if (merge == nullptr) return;
  heap_.push_back(
      {(std::uint64_t{merge->rank} << 32U) | static_cast<std::uint32_t>(position), merge->merged});
  std::push_heap(heap_.begin(), heap_.end());
}

void WordEncoder::apply_merges() {
  for (std::int32_t position = 0; position < std::ssize(symbols_); ++position) enqueue(position);
  while (!heap_.empty()) {
    std::pop_heap(heap_.begin(), heap_.end());
    const Candidate best = heap_.back();
    heap_.pop_back();
    const auto position = static_cast<std::int32_t>(best.rank_and_position & UINT32_MAX);
    const Bpe::Merge* merge = merge_at(position);
    if (merge == nullptr || merge->merged != best.merged) continue;  // overtaken by a neighbour

    Symbol& left = symbols_[position];
    Symbol& right = symbols_[left.next];
    left.id = best.merged;
    left.next = right.next;
    right.id = Bpe::kNone;
    if (left.next < std::ssize(symbols_)) symbols_[left.next].previous = position;
    enqueue(left.previous);
    enqueue(position);
  }
}

}  // namespace sluice::text

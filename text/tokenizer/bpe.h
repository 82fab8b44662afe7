#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/types.h"
#include "text/tokenizer/vocabulary.h"

namespace sluice::text {

struct BpeOptions {
  std::optional<std::string> unk_token;  // without one, unknown characters are dropped
  bool fuse_unk = false;                 // a run of unknown characters is one token
  bool byte_fallback = false;            // an unknown character is spelled <0xE2><0x82><0xAC>
  bool ignore_merges = false;            // a word that is in the vocabulary is one token
};

// The byte-pair encoding model: a vocabulary and its ranked merges.
class Bpe {
 public:
  // `merges` holds each merge's left piece, then its right piece, in order of rank.
  Bpe(Vocabulary vocabulary, const StringList& merges, const BpeOptions& options);

  const Vocabulary& vocabulary() const { return vocabulary_; }

 private:
  friend class WordEncoder;
  static constexpr TokenId kNone = -1;

  struct Merge {
    TokenId left = kNone;
    TokenId right = kNone;
    TokenId merged = kNone;  // stays kNone in an empty slot
    std::uint32_t rank = 0;
  };

  void add_merges(const StringList& merges);
  std::size_t slot_of(TokenId left, TokenId right) const;
  const Merge& merge_of(TokenId left, TokenId right) const { return merges_[slot_of(left, right)]; }

  Vocabulary vocabulary_;
  std::vector<Merge> merges_;                // open addressing
  std::array<TokenId, 0x180> char_ids_{};    // a short cut that covers the byte-level alphabet
  std::array<TokenId, 256> fallback_ids_{};  // all kNone without byte fallback
  TokenId unk_ = kNone;
  bool fuse_unk_;
  bool ignore_merges_;
};

// Encodes words in O(n log n) each, reusing its buffers. For one thread.
class WordEncoder {
 public:
  explicit WordEncoder(const Bpe& model) : model_(&model) {}

  // Appends the word's ids to `out`. Those set in `banned`, if given, are treated as absent from
  // the vocabulary; the unknown token and fallback bytes are exempt, having no substitute.
  void encode(std::string_view word, const std::vector<bool>* banned, std::vector<TokenId>& out);

 private:
  // A node in the list of the word's symbols. The ends link to -1 and to symbols_.size().
  struct Symbol {
    TokenId id;
    std::int32_t previous;
    std::int32_t next;
  };

  // A merge that was possible when queued. The lowest rank goes first, then the leftmost.
  struct Candidate {
    std::uint64_t rank_and_position;
    TokenId merged;

    bool operator<(const Candidate& other) const {
      return rank_and_position > other.rank_and_position;
    }
  };

  bool is_usable(TokenId id) const;
  void add_symbol(TokenId id);
  bool add_fallback_bytes(std::string_view character);
  void add_characters(std::string_view word);
  const Bpe::Merge* merge_at(std::int32_t position) const;
  void enqueue(std::int32_t position);
  void apply_merges();

  const Bpe* model_;
  const std::vector<bool>* banned_ = nullptr;
  std::vector<Symbol> symbols_;
  std::vector<Candidate> heap_;
};

}  // namespace sluice::text

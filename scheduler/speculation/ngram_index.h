#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "base/types.h"

namespace sluice::scheduler {

// The places where a context's last tokens have occurred. It keeps only the longest matches.
struct Matches {
  int length = 0;
  std::vector<std::span<const TokenId>> sequels;  // from each to the end of its text; never empty
};

// Hash chains over a text that only grows, as in LZ77. A chain is followed only a little way, so
// there are chains for n-grams of several sizes: a long match is found among few long ones, however
// common its last tokens are.
class NgramIndex {
 public:
  NgramIndex(int shortest, int longest) : longest_(longest) {
    for (int size = shortest; size <= longest && tables_.size() < kSizes; size *= 3) {
      tables_.insert(tables_.begin(), {.size = size});
    }
  }

  // Takes in the n-grams that `text` has gained, once a token follows them.
  void extend(std::span<const TokenId> text) {
    const bool is_full = text.size() > tables_.front().latest.size();
    for (Table& table : tables_) {
      if (is_full) table.latest.assign(std::bit_ceil(text.size() + kRoom), kNone);
      const int first = std::max(is_full ? 0 : static_cast<int>(table.earlier.size()), table.size);
      table.earlier.resize(text.size(), kNone);
      for (int end = first; end < std::ssize(text); ++end) {
        table.earlier[end] = std::exchange(table.latest[table.bucket(text.first(end))], end);
      }
    }
  }

  // Adds to `matches`, latest first. `text` is what extend() was last given.
  void find(std::span<const TokenId> text, std::span<const TokenId> context,
            Matches& matches) const {
    context = context.last(std::min<std::size_t>(context.size(), longest_));
    for (const Table& table : tables_) {
      if (std::ssize(context) >= table.size && follow(table, text, context, matches)) return;
    }
  }

 private:
  static constexpr int kNone = -1;
  static constexpr std::size_t kSizes = 3;
  static constexpr std::size_t kRoom = 256;
  static constexpr int kChainLimit = 16;

  // An n-gram is named by the position after it.
  struct Table {
    int size = 0;
    std::vector<int> latest;   // by bucket
    std::vector<int> earlier;  // by n-gram: the one before it in its bucket

    std::size_t bucket(std::span<const TokenId> tokens) const {
      std::uint64_t hash = 0;
      for (const TokenId token : tokens.last(size)) hash = (hash + token + 1) * 0x9e3779b97f4a7c15U;
      return (hash >> 32) & (latest.size() - 1);
    }
  };

  // Returns whether the n-gram occurs.
  static bool follow(const Table& table, std::span<const TokenId> text,
                     std::span<const TokenId> context, Matches& matches) {
    bool found = false;
    int end = table.latest[table.bucket(context)];
    for (int tries = 0; end != kNone && tries < kChainLimit; ++tries, end = table.earlier[end]) {
      const std::span<const TokenId> before = text.first(end);
      const auto differs =
          std::mismatch(context.rbegin(), context.rend(), before.rbegin(), before.rend());
      const auto length = static_cast<int>(differs.first - context.rbegin());
      if (length < table.size) continue;
      found = true;
      if (length > matches.length) {
        matches.length = length;
        matches.sequels.clear();
      }
      if (length == matches.length) matches.sequels.push_back(text.subspan(end));
    }
    return found;
  }

  int longest_;
  std::vector<Table> tables_;  // largest n-grams first
};

}  // namespace sluice::scheduler

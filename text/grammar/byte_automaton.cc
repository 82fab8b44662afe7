#include "text/grammar/byte_automaton.h"

#include <algorithm>
#include <map>
#include <span>
#include <utility>

#include "text/grammar/budget.h"

namespace sluice::text::grammar {
namespace {

// A range of symbols, each written as a lead byte and then six bits in every byte that follows.
struct Encoding {
  Range symbols;
  Symbol zero = 0;  // the symbol whose bits are all clear
  Range leads;
  int trailing = 0;
};

constexpr Encoding kTokens = {{kFirstToken, kFirstCall - 1}, kFirstToken, {0xFF, 0xFF}, 4};
constexpr Encoding kEncodings[] = {
    {{0x80, 0x7FF}, 0, {0xC0, 0xDF}, 1},
    {{0x800, 0xFFFF}, 0, {0xE0, 0xEF}, 2},
    {{0x10000, kLastChar}, 0, {0xF0, 0xF4}, 3},
    kTokens,
};
constexpr Range kTrailingBytes = {0x80, 0xBF};

std::vector<Edge> clipped(const std::vector<Edge>& edges, Range range) {
  std::vector<Edge> inside;
  for (const auto [first, last, target] : edges) {
    if (last < range.first || first > range.last) continue;
    inside.push_back({std::max(first, range.first), std::min(last, range.last), target});
  }
  return inside;
}

class Encoder {
 public:
  explicit Encoder(const Dfa& dfa) : bytes_(dfa) {}

  Dfa run() && {
    for (int state = 0, count = bytes_.size(); state < count; ++state) {
      const std::vector<Edge> symbols = std::move(bytes_.states[state].edges);
      spend(2 + std::ssize(symbols));
      std::vector<Edge> edges = clipped(symbols, {0, 0x7F});
      for (const Encoding& encoding : kEncodings) {
        read_byte(clipped(symbols, encoding.symbols), encoding.zero, encoding.leads,
                  encoding.trailing, edges);
      }
      std::ranges::copy(clipped(symbols, {kFirstCall, INT32_MAX}), std::back_inserter(edges));
      bytes_.states[state].edges = std::move(edges);
    }
    return std::move(bytes_);
  }

 private:
  // Appends the edges for one byte. Its first value leads to the symbols from `base` up.
  void read_byte(std::span<const Edge> symbols, Symbol base, Range values, int trailing,
                 std::vector<Edge>& edges) {
    const Symbol block = 1 << (6 * trailing);
    for (Symbol byte = values.first; byte <= values.last && !symbols.empty();) {
      spend(1);
      const Symbol first = base + (byte - values.first) * block;
      const Edge& next = symbols.front();
      if (next.last < first) {
        symbols = symbols.subspan(1);
      } else if (next.first >= first + block) {
        byte += (next.first - first) / block;
      } else if (const int whole = (next.last - first + 1) / block;
                 next.first <= first && whole > 0) {
        edges.push_back(
            {byte, std::min(byte + whole - 1, values.last), any_bytes(trailing, next.target)});
        byte += whole;
      } else {
        std::vector<Edge> rest;
        read_byte(symbols, first, kTrailingBytes, trailing - 1, rest);
        edges.push_back({byte, byte, state_with(std::move(rest))});
        ++byte;
      }
    }
  }

  int any_bytes(int count, int target) {
    for (; count > 0; --count)
      target = state_with({{kTrailingBytes.first, kTrailingBytes.last, target}});
    return target;
  }

  int state_with(std::vector<Edge> edges) {
    spend(2);
    const auto [entry, added] = inner_.try_emplace(std::move(edges), bytes_.size());
    if (added) bytes_.states.push_back({entry->first});
    return entry->second;
  }

  Dfa bytes_;
  std::map<std::vector<Edge>, int> inner_;  // the states inside a character
};

}  // namespace

std::string token_bytes(TokenId id) {
  std::string bytes(1, kTokenByte);
  for (int rest = kTokens.trailing - 1; rest >= 0; --rest) {
    bytes += static_cast<char>(kTrailingBytes.first + (id >> (6 * rest)) % 64);
  }
  return bytes;
}

Dfa over_bytes(const Dfa& dfa) { return Encoder(dfa).run(); }

}  // namespace sluice::text::grammar

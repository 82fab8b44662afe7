// The alphabet of every automaton here: Unicode's characters, and above them a few other things.
#pragma once

#include <compare>
#include <cstdint>
#include <vector>

#include "text/grammar/description.h"

namespace sluice::text::grammar {

using Symbol = std::int32_t;

inline constexpr Symbol kLastChar = 0x10FFFF;
inline constexpr Symbol kTextStart = kLastChar + 1;  // a pattern's ^ and $, until they are resolved
inline constexpr Symbol kTextEnd = kLastChar + 2;
inline constexpr Symbol kFirstToken = 1 << 21;   // plus a special token's id
inline constexpr Symbol kFirstCall = 1 << 24;    // plus a rule's index
inline constexpr Symbol kFirstRepeat = 1 << 28;  // plus a counted repeat's index

struct Range {
  Symbol first = 0;
  Symbol last = 0;

  auto operator<=>(const Range&) const = default;
};

// Sorted ranges with gaps between them.
using CharSet = std::vector<Range>;

// Surrogates are not characters, so these leave them out.
CharSet any_char();
CharSet char_set(std::vector<Range> ranges);
CharSet without(const CharSet& set, const CharSet& removed);

bool contains(const CharSet& set, Symbol symbol);

// How many there may be of something.
struct Count {
  int min = 0;
  int max = kUnbounded;

  bool bounded() const { return max != kUnbounded; }
  bool admits_more_than(int count) const { return !bounded() || count < max; }
  bool possible() const { return admits_more_than(min - 1); }
  Count after(int count) const;        // how many more there may then be
  Count operator&(Count other) const;  // what both admit
  auto operator<=>(const Count&) const = default;
};

}  // namespace sluice::text::grammar

#include "text/grammar/symbols.h"

#include <algorithm>

#include "text/grammar/budget.h"

namespace sluice::text::grammar {

CharSet any_char() { return {{0, 0xD7FF}, {0xE000, kLastChar}}; }

CharSet char_set(std::vector<Range> ranges) {
  std::ranges::sort(ranges);
  CharSet merged;
  for (const Range range : ranges) {
    if (!merged.empty() && range.first <= merged.back().last + 1) {
      merged.back().last = std::max(merged.back().last, range.last);
    } else {
      merged.push_back(range);
    }
  }
  return without(merged, {{0xD800, 0xDFFF}});
}

CharSet without(const CharSet& set, const CharSet& removed) {
  spend(std::ssize(set) + std::ssize(removed));
  CharSet rest;
  for (Range range : set) {
    auto hole = std::ranges::lower_bound(removed, range.first, {}, &Range::last);
    for (; hole != removed.end() && hole->first <= range.last; ++hole) {
      if (hole->first > range.first) rest.push_back({range.first, hole->first - 1});
      range.first = hole->last + 1;
    }
    if (range.first <= range.last) rest.push_back(range);
  }
  return rest;
}

bool contains(const CharSet& set, Symbol symbol) {
  const auto range = std::ranges::lower_bound(set, symbol, {}, &Range::last);
  return range != set.end() && range->first <= symbol;
}

Count Count::after(int count) const {
  return {std::max(min - count, 0), bounded() ? max - count : kUnbounded};
}

Count Count::operator&(Count other) const {
  return {std::max(min, other.min), other.admits_more_than(max) && bounded() ? max : other.max};
}

}  // namespace sluice::text::grammar

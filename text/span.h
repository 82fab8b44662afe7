#pragma once

#include <cstddef>

namespace sluice::text {

// The bytes [begin, end) of some string.
struct Span {
  std::size_t begin = 0;
  std::size_t end = 0;

  std::size_t size() const { return end - begin; }
  bool empty() const { return begin == end; }
  bool operator==(const Span&) const = default;
};

}  // namespace sluice::text

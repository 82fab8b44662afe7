#pragma once

#include <cstdint>

namespace sluice {

using TokenId = std::int32_t;

template <class Int>
constexpr Int ceil_div(Int value, Int divisor) {
  return (value + divisor - 1) / divisor;
}

template <class Int>
constexpr Int round_up(Int value, Int multiple) {
  return ceil_div(value, multiple) * multiple;
}

}  // namespace sluice

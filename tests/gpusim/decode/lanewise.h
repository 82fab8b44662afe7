// Turns a function of one lane's values, such as [](float a, float b) { return a + b; }, into a
// Handler whose loop the compiler can vectorize.
#pragma once

#include <array>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "tests/gpusim/machine/warp.h"

namespace sim {

using U8 = std::uint8_t;
using U16 = std::uint16_t;
using U32 = std::uint32_t;
using U64 = std::uint64_t;
using S8 = std::int8_t;
using S16 = std::int16_t;
using S32 = std::int32_t;
using S64 = std::int64_t;

// A handler with one result, and the sizes of its operands.
struct Lanewise {
  Handler execute = nullptr;
  int result_bytes = 0;
  int sources = 0;
  std::array<int, 4> source_bytes{};
};

namespace detail {

template <class T>
using Stored = std::conditional_t<(sizeof(T) < 4), U32, T>;

template <class T>
[[gnu::always_inline]] inline T read_lane(const std::byte* lanes, int lane) {
  const Stored<T> value = reinterpret_cast<const Stored<T>*>(lanes)[lane];
  if constexpr (std::is_same_v<T, bool>) {
    return (value & 1) != 0;
  } else {
    return static_cast<T>(value);
  }
}

template <class Function, class Result, class... Sources, std::size_t... kIndex>
constexpr Lanewise make_lanewise(std::index_sequence<kIndex...> /*indices*/) {
  constexpr Handler kExecute = [](Warp& warp, const Instruction& instruction) {
    const Register* const operands = instruction.operands.data();
    const std::byte* const sources[] = {warp.registers + operands[kIndex + 1]...};
    Lanes<Stored<Result>> results;
    Stored<Result>* const out = results.data();
#pragma omp simd
    for (int lane = 0; lane < kLanes; ++lane) {
      // NOLINTNEXTLINE(bugprone-signed-char-misuse): sign extension is the point
      out[lane] = Function{}(read_lane<Sources>(sources[kIndex], lane)...);
    }
    warp.write(operands[0], results);
  };
  return {kExecute, sizeof(Result), sizeof...(Sources), {sizeof(Sources)...}};
}

template <class Function, class Result, class... Sources>
constexpr Lanewise deduce_lanewise(Result (Function::* /*call*/)(Sources...) const) {
  return make_lanewise<Function, Result, Sources...>(std::index_sequence_for<Sources...>{});
}

}  // namespace detail

// The function also runs on inactive lanes, which hold anything, so it must not trap. A result
// narrower than 32 bits is extended as its type says.
template <class Function>
constexpr Lanewise lanewise(Function /*function*/) {
  return detail::deduce_lanewise(&Function::operator());
}

}  // namespace sim

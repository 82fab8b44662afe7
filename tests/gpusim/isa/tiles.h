// What tensor cores compute.
//
// Every fragment of 16-bit values is made of 8 x 8 tiles, one to a register: lane l holds elements
// (l / 4, l % 4 * 2) and the next. So a register's 128 bytes are the tile itself, row by row.
#pragma once

#include <array>
#include <cstdint>

#include "tests/gpusim/fault.h"
#include "tests/gpusim/isa/floats.h"
#include "tests/gpusim/machine/warp.h"

namespace sim {

using Tile = std::array<std::uint16_t, 64>;
// The four registers of a 16 x 8 accumulator.
using Sums = std::array<Lanes<float>, 4>;

inline void require_whole_warp(const Warp& warp) {
  if (warp.active == kAllLanes) return;
  fail(FaultKind::kOther, warp.first_active(),
       "divergence: only lanes {:#010x} reach an instruction of the whole warp", warp.active);
}

inline Tile& tile_in(const Warp& warp, Register which) {
  return *reinterpret_cast<Tile*>(warp.registers + which);
}

// Three perfect shuffles transpose an 8 x 8 matrix, and each of them vectorizes.
inline Tile transposed(Tile tile) {
  for (int round = 0; round < 3; ++round) {
    Tile shuffled;
    for (int i = 0; i < 32; ++i) {
      shuffled[2 * i] = tile[i];
      shuffled[2 * i + 1] = tile[32 + i];
    }
    tile = shuffled;
  }
  return tile;
}

inline void add_to(Lanes<float>& sum, Lanes<float> more) {
  for (int lane = 0; lane < kLanes; ++lane) sum[lane] += more[lane];
}

template <bool kBrain>
void widen(const Tile& tile, float* __restrict out) {
  for (int i = 0; i < 64; ++i) out[i] = kBrain ? from_bf16(tile[i]) : from_f16(tile[i]);
}

// m16n8, with `kDepth` tiles along k. `a` has 2 x kDepth tiles, rows first, and `b` has kDepth, as
// n x k. Products are summed from zero in f32. Hardware keeps other intermediate bits, so its last
// bits differ.
template <bool kBrain, int kDepth>
Sums multiply_tiles(const Tile* const* a, const Tile* const* b) {
  using Row = float __attribute__((vector_size(32)));
  std::array<Row, 8 * kDepth> b_rows;
  for (int i = 0; i < kDepth; ++i) {
    widen<kBrain>(transposed(*b[i]), reinterpret_cast<float*>(&b_rows[8 * i]));
  }
  Sums out;
  for (int half = 0; half < 2; ++half) {
    std::array<Row, 8> sums{};
    for (int i = 0; i < kDepth; ++i) {
      alignas(32) std::array<float, 64> a_tile;
      widen<kBrain>(*a[2 * i + half], a_tile.data());
      for (int k = 0; k < 8; ++k) {
        // The products are exact, so it does not matter whether the compiler fuses these.
#pragma GCC unroll 8
        for (int m = 0; m < 8; ++m) sums[m] += a_tile[8 * m + k] * b_rows[8 * i + k];
      }
    }
    const std::array<Row, 8> done = sums;
    const auto* const pairs = reinterpret_cast<const float*>(done.data());
    for (int lane = 0; lane < kLanes; ++lane) {
      out[2 * half][lane] = pairs[2 * lane];
      out[2 * half + 1][lane] = pairs[2 * lane + 1];
    }
  }
  return out;
}

}  // namespace sim

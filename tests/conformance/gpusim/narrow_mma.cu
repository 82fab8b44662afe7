// Runs each mma of 8 and 4 bits through CuTe's own wrapper, on codes and scales that only CuTe's
// tables have placed and that only CUTLASS's types have given values.
#include <cute/tensor.hpp>
// CuTe's headers need the one above first.
#include <cuda_fp8.h>

#include <cute/atom/mma_traits_sm120.hpp>
#include <cute/atom/mma_traits_sm89.hpp>

#include "tests/conformance/gpusim/support.cuh"

using namespace cute;
using Codes = std::vector<uint32_t>;

struct Registers {
  uint32_t a[4];
  uint32_t b[2];
  uint32_t a_scales;
  uint32_t b_scales;
};

template <class Op, bool kScaled>
__global__ void multiply(const Registers* lanes, float* out) {
  const Registers own = lanes[threadIdx.x];
  const uint32_t* a = own.a;
  const uint32_t* b = own.b;
  std::remove_extent_t<typename Op::CRegisters> c[4] = {1, 1, 1, 1};
  const auto run = [&](auto... scales) {
    Op::fma(c[0], c[1], c[2], c[3], a[0], a[1], a[2], a[3], b[0], b[1], c[0], c[1], c[2], c[3],
            scales...);
  };
  if constexpr (kScaled) {
    using Scales = std::remove_extent_t<typename Op::SFARegisters>;
    run(static_cast<Scales>(own.a_scales), static_cast<Scales>(own.b_scales));
  } else {
    run();
  }
  // The registers of integer sums are unsigned.
  using Sum = typename MMA_Traits<Op>::ValTypeD;
  for (int i = 0; i < 4; ++i) {
    out[typename MMA_Traits<Op>::CLayout{}(threadIdx.x, i)] = static_cast<Sum>(c[i]);
  }
}

// `mask` and `bits` keep magnitudes near one another, so that sums are exact in any order.
Codes random_codes(int count, uint32_t mask, uint32_t bits) {
  static std::mt19937 random;
  Codes codes(count);
  for (uint32_t& code : codes) code = (random() & mask) + bits;
  return codes;
}

template <class T>
double value_of(uint32_t code) {
  if constexpr (std::is_same_v<T, int8_t> || std::is_same_v<T, int4b_t>) {
    return static_cast<int32_t>(code << (32 - sizeof_bits_v<T>)) >> (32 - sizeof_bits_v<T>);
  } else {
    return static_cast<float>(T::bitcast(code));
  }
}

// Matrices are column-major, as CuTe counts them.
template <class Op, class T, class Scale = void, int kGroup = 16>
void check_mma(const char* name) {
  using Traits = MMA_Traits<Op>;
  constexpr bool kScaled = !std::is_void_v<Scale>;
  constexpr int kBits = sizeof_bits_v<T>;
  constexpr int kDepth = 256 / kBits;
  constexpr int kInWord = 32 / kBits;
  const auto operand = [](int rows) {
    return std::is_same_v<T, float_e4m3_t> ? random_codes(rows * kDepth, 0x9f, 0x30)
                                           : random_codes(rows * kDepth, (1 << kBits) - 1, 0);
  };
  const auto scales = [](int rows) {
    return std::is_same_v<Scale, float_ue4m3_t> ? random_codes(rows * 4, 0x0f, 0x30)
                                                : random_codes(rows * 4, 3, 126);
  };
  const Codes a = operand(16);
  const Codes b = operand(8);
  const Codes a_scales = scales(16);
  const Codes b_scales = scales(8);

  std::vector<Registers> lanes(32);
  for (int lane = 0; lane < 32; ++lane) {
    Registers& own = lanes[lane];
    for (int i = 0; i < 4 * kInWord; ++i) {
      own.a[i / kInWord] |= a[typename Traits::ALayout{}(lane, i)] << i % kInWord * kBits;
    }
    for (int i = 0; i < 2 * kInWord; ++i) {
      own.b[i / kInWord] |= b[typename Traits::BLayout{}(lane, i)] << i % kInWord * kBits;
    }
    if constexpr (kScaled) {
      for (int group = 0; group < kDepth / kGroup; ++group) {
        const int in_a = typename Traits::SFALayout{}(lane, group * kGroup);
        const int in_b = typename Traits::SFBLayout{}(lane, group * kGroup);
        own.a_scales |= a_scales[in_a % 16 + in_a / 16 / kGroup * 16] << 8 * group;
        own.b_scales |= b_scales[in_b % 8 + in_b / 8 / kGroup * 8] << 8 * group;
      }
    }
  }

  std::vector<float> expected(16 * 8, 1);
  for (int i = 0; i < 16 * 8 * kDepth; ++i) {
    const int m = i % 16;
    const int n = i / 16 % 8;
    const int k = i / 128;
    double term = value_of<T>(a[m + 16 * k]) * value_of<T>(b[n + 8 * k]);
    if constexpr (kScaled) {
      term *= value_of<Scale>(a_scales[m + k / kGroup * 16]) *
              value_of<Scale>(b_scales[n + k / kGroup * 8]);
    }
    expected[i % 128] += term;
  }
  float* out = upload(std::vector<float>(expected.size()));
  multiply<Op, kScaled><<<1, 32>>>(upload(lanes), out);
  compare(name, out, expected);
}

__global__ void widen_e4m3(uint32_t* out) {
  const __half2_raw pair =
      __nv_cvt_fp8x2_to_halfraw2(threadIdx.x | (threadIdx.x ^ 5) << 8, __NV_E4M3);
  out[threadIdx.x] = pair.x | pair.y << 16;
}

// On the host, NVIDIA's header converts in software.
void check_every_e4m3() {
  Codes expected;
  for (int code = 0; code < 256; ++code) {
    const __half2_raw pair = __nv_cvt_fp8x2_to_halfraw2(code | (code ^ 5) << 8, __NV_E4M3);
    expected.push_back(pair.x | pair.y << 16);
  }
  uint32_t* out = upload(Codes(256));
  widen_e4m3<<<1, 256>>>(out);
  compare("cvt e4m3x2", out, expected);
}

int main() {
  using namespace SM120::BLOCKSCALED;
  using E2M1 = float_e2m1_t;
  using E4M3 = float_e4m3_t;
  using E8M0 = float_ue8m0_t;
  check_mma<SM80_16x8x32_S32S8S8S32_TN, int8_t>("s8");
  check_mma<SM80_16x8x64_S32S4S4S32_TN, int4b_t>("s4");
  check_mma<SM89_16x8x32_F32E4M3E4M3F32_TN, E4M3>("e4m3");
  check_mma<SM120_16x8x64_TN_VS<E2M1, E2M1, float, float_ue4m3_t, 16>, E2M1, float_ue4m3_t>(
      "nvfp4");
  check_mma<SM120_16x8x64_TN_VS<E2M1, E2M1, float, E8M0, 32>, E2M1, E8M0, 32>("mxfp4");
  check_mma<SM120_16x8x32_TN_VS<E4M3, E4M3, float, E8M0, 32>, E4M3, E8M0, 32>("mxfp8");
  check_every_e4m3();
}

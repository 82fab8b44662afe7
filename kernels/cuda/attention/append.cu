// A few neighbouring lanes take one head. Each holds four elements of its first half and the four
// that they turn with, so a rotation needs no exchange.
#include "kernels/cuda/attention/e4m3.cuh"
#include "kernels/cuda/attention/kernels.h"
#include "kernels/cuda/primitives/narrow.cuh"
#include "kernels/cuda/primitives/warp.cuh"

namespace sluice::kernels::cuda {
namespace {

constexpr int kRun = kChunkElements / 2;

// A lane's share of a head, or of anything laid out like one.
struct Share {
  float at[2][kRun];
};

__device__ Share load_floats(const float* first, int half) {
  const float4 a = __ldg(reinterpret_cast<const float4*>(first));
  const float4 b = __ldg(reinterpret_cast<const float4*>(first + half));
  return {{{a.x, a.y, a.z, a.w}, {b.x, b.y, b.z, b.w}}};
}

template <DType kType>
__device__ Share load_narrow(const std::uint16_t* first, int half) {
  Share x;
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    const uint2 bits = *reinterpret_cast<const uint2*>(first + side * half);
    const float2 low = unpack<kType>(bits.x);
    const float2 high = unpack<kType>(bits.y);
    x.at[side][0] = low.x;
    x.at[side][1] = low.y;
    x.at[side][2] = high.x;
    x.at[side][3] = high.y;
  }
  return x;
}

template <DType kType>
__device__ void store_narrow(const Share& x, std::uint16_t* first, int half) {
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    const auto& run = x.at[side];
    *reinterpret_cast<uint2*>(first + side * half) = {pack_finite<kType>(run[0], run[1]),
                                                      pack_finite<kType>(run[2], run[3])};
  }
}

template <class Visit>
__device__ void for_each_element(Visit visit) {
#pragma unroll
  for (int i = 0; i < 2 * kRun; ++i) visit(i / kRun, i % kRun);
}

__device__ void store_e4m3(const Share& x, float scale, std::byte* row, int first, int size) {
  for_each_element([&](int side, int i) {
    const int element = first + side * size / 2 + i;
    row[e4m3_place(element)] = std::byte{round_to_e4m3(__fdiv_rn(x.at[side][i], scale))};
    if (size % 16 != 0 && element + 8 >= size) row[e4m3_place(element + 8)] = std::byte{0};
  });
}

__device__ float head_sum(float value, int lanes) {
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(kAllLanes, value, distance);
  }
  return value;
}

// The whole warp calls this. Lanes beyond the end of a head hold zeros and have no scale.
__device__ void normalize(Share& x, const Norm& norm, int first, int size, int lanes) {
  const float per_element = __fdividef(1, static_cast<float>(size));
  float sum = 0;
  for_each_element([&](int side, int i) { sum += x.at[side][i]; });
  sum = head_sum(sum, lanes);
  const float mean = norm.centered ? sum * per_element : 0;

  float squares = 0;
  for_each_element([&](int side, int i) {
    x.at[side][i] -= mean;
    squares = fmaf(x.at[side][i], x.at[side][i], squares);
  });
  const float factor = rsqrtf(fmaf(head_sum(squares, lanes), per_element, norm.epsilon));
  if (norm.scale == nullptr) return;

  const Share scale = load_floats(norm.scale + first, size / 2);
  const Share bias = norm.bias == nullptr ? Share{} : load_floats(norm.bias + first, size / 2);
  for_each_element([&](int side, int i) {
    x.at[side][i] = fmaf(x.at[side][i] * factor, scale.at[side][i], bias.at[side][i]);
  });
}

__device__ void rotate(Share& x, const Share& rotation) {
  const auto& [cos, sin] = rotation.at;
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    const float first = x.at[0][i];
    const float second = x.at[1][i];
    x.at[0][i] = fmaf(first, cos[i], -second * sin[i]);
    x.at[1][i] = fmaf(second, cos[i], first * sin[i]);
  }
}

template <DType kType>
__global__ void __launch_bounds__(AppendParams::kThreads) attention_append(const AppendParams p) {
  const std::size_t row = blockIdx.x;
  const std::int32_t slot = __ldg(p.slots + row);
  if (slot == AppendParams::kNoSlot) return;

  const Heads& heads = p.heads;
  const int half = heads.size / 2;
  const int thread = static_cast<int>(blockIdx.y * AppendParams::kThreads + threadIdx.x);
  const int head = thread / p.lanes_per_head;
  const int first = thread % p.lanes_per_head * kRun;
  const bool is_live = head < heads.query + 2 * heads.kv && first < half;
  const bool is_query = head < heads.query;
  const bool is_value = head >= heads.query + heads.kv;

  std::uint16_t* place = p.qkv + (row * (heads.query + 2 * heads.kv) + head) * heads.size + first;
  Share x = is_live ? load_narrow<kType>(place, half) : Share{};
  if (p.query_norm.scale != nullptr || p.key_norm.scale != nullptr) {
    Norm norm;
    if (is_live && is_query) norm = p.query_norm;
    if (is_live && !is_query && !is_value) norm = p.key_norm;
    normalize(x, norm, first, heads.size, p.lanes_per_head);
  }
  if (!is_live) return;
  if (p.rotations != nullptr && !is_value) {
    rotate(x, load_floats(p.rotations + row * heads.size + first, half));
  }

  const bool is_e4m3 = p.cache.type == KvType::kFp8;
  if (is_query) {
    return is_e4m3 ? store_narrow<DType::kF16>(x, place, half)
                   : store_narrow<kType>(x, place, half);
  }
  const int page = page_bytes(heads, p.cache.type);
  const int kv_head = head - heads.query - (is_value ? heads.kv : 0);
  std::byte* cached = key_page(p.cache, page, slot / kBlockTokens, kv_head) +
                      (is_value ? page : 0) +
                      slot % kBlockTokens * page_row_bytes(heads, p.cache.type);
  if (is_e4m3) {
    store_e4m3(x, cache_scale(p.cache, head - heads.query), cached, first, heads.size);
  } else {
    store_narrow<kType>(x, reinterpret_cast<std::uint16_t*>(cached) + first, half);
  }
}

}  // namespace

AppendKernel append_kernel(DType type) {
  return type == DType::kBF16 ? attention_append<DType::kBF16> : attention_append<DType::kF16>;
}

}  // namespace sluice::kernels::cuda

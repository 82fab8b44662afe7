// Runs single instructions on values that only CuTe's tables have placed.
#include <cute/tensor.hpp>
// CuTe's headers need the one above first.
#include <cutlass/arch/barrier.h>

#include <cute/atom/copy_traits_sm90_tma.hpp>

#include "tests/conformance/gpusim/support.cuh"

using namespace cute;

template <int kRows, int kCols, class T>
CUTE_HOST_DEVICE auto matrix(T* data) {
  return make_tensor(make_gmem_ptr(data), Shape<Int<kRows>, Int<kCols>>{}, LayoutRight{});
}

template <class Op, class T, int kDepth>
__global__ void multiply_in_warp(const T* a, const T* b, float* c) {
  const auto mma = make_tiled_mma(Op{});
  const auto thread = mma.get_slice(threadIdx.x);
  auto left = thread.partition_fragment_A(matrix<16, kDepth>(a));
  auto right = thread.partition_fragment_B(matrix<8, kDepth>(b));
  auto sums = thread.partition_fragment_C(matrix<16, 8>(c));
  copy(DefaultCopy{}, thread.partition_A(matrix<16, kDepth>(a)), left);
  copy(DefaultCopy{}, thread.partition_B(matrix<8, kDepth>(b)), right);
  clear(sums);
  gemm(mma, left, right, sums);
  copy(sums, thread.partition_C(matrix<16, 8>(c)));
}

template <class Op, class T>
void check_mma(const char* name) {
  constexpr int kDepth = 32;
  const auto a = integers<T>(16 * kDepth, 8);
  const auto b = integers<T>(8 * kDepth, 8);
  float* c = upload(std::vector<float>(16 * 8));
  multiply_in_warp<Op, T, kDepth><<<1, 32>>>(upload(a), upload(b), c);
  compare(name, c, exact_product(a, b, kDepth));
}

// Every value is its own position in the atom's source table. Each thread has one row, or
// registers.
template <class Op, bool kLoads, int kTiles>
__global__ void move_tiles(int* moved) {
  __shared__ alignas(16) uint16_t rows[32][8];
  auto row = make_tensor(make_smem_ptr(rows[threadIdx.x]), Int<8>{});
  auto registers = make_tensor<uint16_t>(Int<2 * kTiles>{});
  const auto move = [&](auto& from, auto& to) {
    for (int i = 0; i < size(from); ++i) {
      from(i) = typename Copy_Traits<Op>::SrcLayout{}(threadIdx.x, 16 * i);
    }
    __syncwarp();
    Copy_Atom<Op, uint16_t>{}.call(from, to);
    __syncwarp();
    for (int i = 0; i < size(to); ++i) moved[threadIdx.x * size(to) + i] = to(i);
  };
  if constexpr (kLoads) {
    move(row, registers);
  } else {
    move(registers, row);
  }
}

template <class Op, bool kLoads, int kTiles>
void check_move(const char* name) {
  constexpr int kValues = kLoads ? 2 * kTiles : 8;
  std::vector<int> expected(64 * kTiles);
  for (int i = 0; i < 64 * kTiles; ++i) {
    expected[i] = typename Copy_Traits<Op>::DstLayout{}(i / kValues, i % kValues * 16);
  }
  int* moved = upload(std::vector<int>(32 * 8));
  move_tiles<Op, kLoads, kTiles><<<1, 32>>>(moved);
  compare(name, moved, expected);
}

constexpr int kSide = 64;

template <class Atom>
using Square = decltype(tile_to_shape(Atom{}, Shape<Int<kSide>, Int<kSide>>{}));

template <class Op, class Atom, class T, class AtomB>
__global__ void multiply_in_warpgroup(const T* a, const T* b, float* c) {
  __shared__ alignas(1024) T storage[2][kSide * kSide];
  auto shared_a = make_tensor(make_smem_ptr(storage[0]), Square<Atom>{});
  auto shared_b = make_tensor(make_smem_ptr(storage[1]), Square<AtomB>{});
  for (int i = threadIdx.x; i < kSide * kSide; i += blockDim.x) {
    shared_a(i) = matrix<kSide, kSide>(a)(i);
    shared_b(i) = matrix<kSide, kSide>(b)(i);
  }
  cutlass::arch::fence_view_async_shared();
  __syncthreads();

  auto mma = make_tiled_mma(Op{});
  const auto thread = mma.get_slice(threadIdx.x);
  auto left = thread.partition_fragment_A(shared_a);
  if constexpr (std::is_same_v<typename decltype(left)::value_type, T>) {
    copy(DefaultCopy{}, thread.partition_A(shared_a), left);
  }
  auto sums = thread.partition_fragment_C(matrix<kSide, kSide>(c));
  clear(sums);
  warpgroup_fence_operand(sums);
  warpgroup_arrive();
  gemm(mma, left, thread.partition_fragment_B(shared_b), sums);
  warpgroup_commit_batch();
  warpgroup_wait<0>();
  warpgroup_fence_operand(sums);
  copy(sums, thread.partition_C(matrix<kSide, kSide>(c)));
}

template <class Op, class Atom, class T, class AtomB = Atom>
void check_wgmma(const char* name) {
  const auto a = integers<T>(kSide * kSide, 8);
  const auto b = integers<T>(kSide * kSide, 8);
  float* c = upload(std::vector<float>(kSide * kSide));
  multiply_in_warpgroup<Op, Atom, T, AtomB><<<1, 128>>>(upload(a), upload(b), c);
  compare(name, c, exact_product(a, b, kSide));
}

template <class Atom, class Tma>
__global__ void load_in_bulk(const __grid_constant__ Tma tma, float* loaded) {
  __shared__ alignas(1024) half_t storage[kSide * kSide];
  __shared__ uint64_t barrier;
  auto shared = make_tensor(make_smem_ptr(storage), Square<Atom>{});
  initialize_barrier(barrier);
  set_barrier_transaction_bytes(barrier, sizeof storage);
  const auto slice = tma.get_slice(0);
  copy(tma.with(barrier), slice.partition_S(tma.get_tma_tensor(product_each(shape(shared)))),
       slice.partition_D(shared));
  wait_barrier(barrier, 0);
#pragma unroll 1
  for (int i = 0; i < kSide * kSide; ++i) matrix<kSide, kSide>(loaded)(i) = shared(i);
}

template <class Atom>
void check_tma(const char* name) {
  const auto values = integers<half_t>(kSide * kSide, 1000);
  float* loaded = upload(std::vector<float>(values.size()));
  load_in_bulk<Atom><<<1, 1>>>(
      make_tma_copy(SM90_TMA_LOAD{}, matrix<kSide, kSide>(upload(values)), Square<Atom>{}), loaded);
  compare(name, loaded, std::vector<float>(values.begin(), values.end()));
}

int main() {
  check_mma<SM80_16x8x8_F32F16F16F32_TN, half_t>("mma k8 f16");
  check_mma<SM80_16x8x16_F32F16F16F32_TN, half_t>("mma k16 f16");
  check_mma<SM80_16x8x8_F32BF16BF16F32_TN, bfloat16_t>("mma k8 bf16");
  check_mma<SM80_16x8x16_F32BF16BF16F32_TN, bfloat16_t>("mma k16 bf16");

  check_move<SM75_U32x1_LDSM_N, true, 1>("ldmatrix x1");
  check_move<SM75_U32x2_LDSM_N, true, 2>("ldmatrix x2");
  check_move<SM75_U32x4_LDSM_N, true, 4>("ldmatrix x4");
  check_move<SM75_U16x2_LDSM_T, true, 1>("ldmatrix x1 trans");
  check_move<SM75_U16x4_LDSM_T, true, 2>("ldmatrix x2 trans");
  check_move<SM75_U16x8_LDSM_T, true, 4>("ldmatrix x4 trans");
  check_move<SM90_U32x2_STSM_N, false, 2>("stmatrix x2");
  check_move<SM90_U32x4_STSM_N, false, 4>("stmatrix x4");
  check_move<SM90_U16x8_STSM_T, false, 4>("stmatrix x4 trans");

  constexpr auto kMajor = GMMA::Major::K;
  using FromShared = SM90_64x32x16_F32F16F16_SS<kMajor, kMajor>;
  check_wgmma<FromShared, GMMA::Layout_K_INTER_Atom<half_t>, half_t>("wgmma unswizzled");
  check_wgmma<FromShared, GMMA::Layout_K_SW32_Atom<half_t>, half_t>("wgmma 32B");
  check_wgmma<FromShared, GMMA::Layout_K_SW64_Atom<half_t>, half_t>("wgmma 64B");
  check_wgmma<FromShared, GMMA::Layout_K_SW128_Atom<half_t>, half_t>("wgmma 128B");
  check_wgmma<SM90_64x64x16_F32BF16BF16_RS<kMajor, kMajor>, GMMA::Layout_K_SW128_Atom<bfloat16_t>,
              bfloat16_t>("wgmma bf16 from registers");
  check_wgmma<SM90_64x32x32_F32E4M3E4M3_SS_TN<>, GMMA::Layout_K_SW64_Atom<float_e4m3_t>,
              float_e4m3_t>("wgmma e4m3");

  using Transposed = SM90_64x64x16_F32F16F16_SS<kMajor, GMMA::Major::MN>;
  using Lines = GMMA::Layout_K_SW128_Atom<half_t>;
  check_wgmma<Transposed, Lines, half_t, GMMA::Layout_MN_INTER_Atom<half_t>>("transposed");
  check_wgmma<Transposed, Lines, half_t, GMMA::Layout_MN_SW64_Atom<half_t>>("transposed 64B");
  check_wgmma<Transposed, Lines, half_t, GMMA::Layout_MN_SW128_Atom<half_t>>("transposed 128B");

  check_tma<GMMA::Layout_K_INTER_Atom<half_t>>("TMA unswizzled");
  check_tma<GMMA::Layout_K_SW32_Atom<half_t>>("TMA 32B");
  check_tma<GMMA::Layout_K_SW64_Atom<half_t>>("TMA 64B");
  check_tma<GMMA::Layout_K_SW128_Atom<half_t>>("TMA 128B");
}

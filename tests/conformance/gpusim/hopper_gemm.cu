// CUTLASS's warp-specialized GEMM: TMA, mbarriers, wgmma and stmatrix.
#include <cute/tensor.hpp>
// CUTLASS's headers need the one above first.
#include <cutlass/gemm/device/gemm_universal_adapter.h>

#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

#include "tests/conformance/gpusim/support.cuh"

using namespace cute;
using cutlass::arch::OpClassTensorOp;
using cutlass::arch::Sm90;
using cutlass::layout::ColumnMajor;
using cutlass::layout::RowMajor;

using TileShape = Shape<_128, _128, _64>;
using Cluster = Shape<_1, _1, _1>;
using Epilogue = cutlass::epilogue::collective::CollectiveBuilder<
    Sm90, OpClassTensorOp, TileShape, Cluster, cutlass::epilogue::collective::EpilogueTileAuto,
    float, float, half_t, RowMajor, 8, half_t, RowMajor, 8,
    cutlass::epilogue::TmaWarpSpecializedCooperative>::CollectiveOp;
using Mainloop = cutlass::gemm::collective::CollectiveBuilder<
    Sm90, OpClassTensorOp, half_t, RowMajor, 8, half_t, ColumnMajor, 8, float, TileShape, Cluster,
    cutlass::gemm::collective::StageCountAutoCarveout<int{sizeof(Epilogue::SharedStorage)}>,
    cutlass::gemm::KernelTmaWarpSpecializedCooperative>::CollectiveOp;
using Gemm = cutlass::gemm::device::GemmUniversalAdapter<
    cutlass::gemm::kernel::GemmUniversal<Shape<int, int, int, int>, Mainloop, Epilogue>>;

// With two multiprocessors, each block takes several tiles. The sums are small enough for f16.
void check_gemm(const char* name, int m, int n, int k) {
  const auto a = integers<half_t>(m * k, 2);
  const auto b = integers<half_t>(n * k, 2);
  half_t* d = upload(std::vector<half_t>(m * n));
  const auto rows_of = [](int64_t cols) { return make_stride(cols, _1{}, int64_t{0}); };
  cutlass::KernelHardwareInfo hardware;
  hardware.sm_count = 2;
  const Gemm::Arguments arguments{cutlass::gemm::GemmUniversalMode::kGemm,
                                  {m, n, k, 1},
                                  {upload(a), rows_of(k), upload(b), rows_of(k)},
                                  {{1, 0}, nullptr, rows_of(n), d, rows_of(n)},
                                  hardware};
  if (Gemm().run(arguments) != cutlass::Status::kSuccess) std::exit(1);
  compare(name, d, exact_product(a, b, k));
}

int main() {
  check_gemm("whole tiles", 256, 256, 512);
  check_gemm("ragged", 200, 264, 520);
}

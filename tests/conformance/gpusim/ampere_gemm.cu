// CUTLASS's multi-stage GEMM: cp.async, ldmatrix and mma.
#include <cutlass/gemm/device/gemm.h>

#include "tests/conformance/gpusim/support.cuh"

using Element = cutlass::bfloat16_t;
using cutlass::gemm::GemmShape;
using cutlass::layout::ColumnMajor;
using cutlass::layout::RowMajor;
using Gemm =
    cutlass::gemm::device::Gemm<Element, RowMajor, Element, ColumnMajor, float, RowMajor, float,
                                cutlass::arch::OpClassTensorOp, cutlass::arch::Sm80>;

void check_gemm(const char* name, int m, int n, int k) {
  const auto a = integers<Element>(m * k, 8);
  const auto b = integers<Element>(n * k, 8);
  float* d = upload(std::vector<float>(m * n));
  const Gemm::Arguments arguments{{m, n, k}, {upload(a), k}, {upload(b), k},
                                  {d, n},    {d, n},         {1, 0}};
  if (Gemm()(arguments) != cutlass::Status::kSuccess) std::exit(1);
  compare(name, d, exact_product(a, b, k));
}

int main() {
  check_gemm("whole tiles", 256, 256, 512);
  check_gemm("ragged", 200, 264, 520);
}

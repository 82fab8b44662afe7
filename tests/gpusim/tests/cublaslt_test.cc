#include <cublasLt.h>

#include <cmath>
#include <cstdint>

#include "tests/gpusim/tests/support.h"

namespace sim::test {
namespace {

cublasLtMatrixLayout_t layout(int rows, int cols, int leading, cudaDataType type = CUDA_R_32F) {
  cublasLtMatrixLayout_t result = nullptr;
  REQUIRE(cublasLtMatrixLayoutCreate(&result, type, rows, cols, leading) == CUBLAS_STATUS_SUCCESS);
  return result;
}

// D = 2 A^T B + D, in column order, where A's columns are padded.
struct Matmul : Fresh {
  Matmul() {
    const std::int32_t transposed = CUBLAS_OP_T;
    cublasLtCreate(&handle);
    cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSA, &transposed,
                                   sizeof transposed);
  }

  cublasStatus_t run() const {
    const float alpha = 2;
    const float beta = 1;
    return cublasLtMatmul(handle, operation, &alpha, a_data, a_layout, b.data(), b_layout, &beta,
                          d.data(), d_layout, d.data(), d_layout, algorithm, workspace,
                          workspace_bytes, nullptr);
  }

  cublasLtHandle_t handle = nullptr;
  cublasLtMatmulDesc_t operation = nullptr;
  Buffer<float> a{std::vector<float>{1, 2, 3, 99, 4, 5, 6, 99}};
  Buffer<float> b{std::vector<float>{1, 0, 1, 0, 1, 0}};
  Buffer<float> d{std::vector<float>{100, 200, 300, 400}};
  const float* a_data = a.data();
  cublasLtMatrixLayout_t a_layout = layout(3, 2, 4);
  cublasLtMatrixLayout_t b_layout = layout(3, 2, 3);
  cublasLtMatrixLayout_t d_layout = layout(2, 2, 2);
  const cublasLtMatmulAlgo_t* algorithm = nullptr;
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
};

TEST_CASE_METHOD(Matmul, "cuBLASLt multiplies in column order, and spoils its workspace") {
  const Buffer<int> scratch(64);
  workspace = scratch.data();
  workspace_bytes = scratch.bytes();
  REQUIRE(run() == CUBLAS_STATUS_SUCCESS);
  CHECK(d.read() == std::vector<float>{108, 220, 304, 410});
  CHECK(scratch.read()[63] == -1);
}

TEST_CASE_METHOD(Matmul, "cuBLASLt refuses what its manual forbids") {
  cublasStatus_t expected = CUBLAS_STATUS_INVALID_VALUE;
  const std::array<float, 8> on_host{};
  SECTION("shapes that do not match") { b_layout = layout(2, 2, 3); }
  SECTION("a short leading dimension") { a_layout = layout(3, 2, 2); }
  SECTION("a matrix beyond its allocation") { a_layout = layout(3, 2, 6); }
  SECTION("a matrix on the host") { a_data = on_host.data(); }
  SECTION("a destroyed layout") { cublasLtMatrixLayoutDestroy(b_layout); }
  SECTION("a misaligned workspace") {
    workspace = b.data() + 1;
    workspace_bytes = 4;
  }
  SECTION("mixed types") {
    a_layout = layout(3, 2, 4, CUDA_R_16F);
    expected = CUBLAS_STATUS_NOT_SUPPORTED;
  }
  SECTION("an injected failure") {
    set("inject", "cublaslt:1");
    expected = CUBLAS_STATUS_EXECUTION_FAILED;
  }
  CHECK(run() == expected);
  CHECK(d.read() == std::vector<float>{100, 200, 300, 400});
}

TEST_CASE_METHOD(Matmul, "cuBLASLt multiplies E4M3 from sm_89 on, in lines of 16 bytes") {
  const Buffer<std::uint8_t> codes(std::vector<std::uint8_t>(64, 0xbc));  // -1.5
  const Buffer<float> sums(4);
  d_layout = layout(4, 1, 4);
  const auto multiply = [&](const char* arch, int depth) {
    set("arch", arch);
    const float alpha = 1;
    const float beta = 0;
    return cublasLtMatmul(handle, operation, &alpha, codes.data(),
                          layout(depth, 4, 16, CUDA_R_8F_E4M3), codes.data(),
                          layout(depth, 1, 16, CUDA_R_8F_E4M3), &beta, sums.data(), d_layout,
                          sums.data(), d_layout, nullptr, nullptr, 0, nullptr);
  };
  CHECK(multiply("sm_80", 16) == CUBLAS_STATUS_NOT_SUPPORTED);
  CHECK(multiply("sm_89", 8) == CUBLAS_STATUS_NOT_SUPPORTED);
  REQUIRE(multiply("sm_89", 16) == CUBLAS_STATUS_SUCCESS);
  CHECK(sums.read() == std::vector<float>(4, 36));
}

TEST_CASE_METHOD(Matmul, "cuBLASLt multiplies NVFP4 from sm_100 on, with scales in whole tiles") {
  // Every line is 1, -6, 1, -6... Only block 1 of A's line 33 has a scale, which is 2.
  const Buffer<std::uint8_t> codes(std::vector<std::uint8_t>(36 * 16, 0xf2));
  std::vector<std::uint8_t> tiles(1024);
  tiles[16 + 4 + 1] = 0x40;
  tiles[512 + 1] = 0x38;
  std::int32_t mode = CUBLASLT_MATMUL_MATRIX_SCALE_VEC16_UE4M3;
  int depth = 32;
  int b_scales_at = 512;
  cublasStatus_t expected = CUBLAS_STATUS_NOT_SUPPORTED;
  set("arch", "sm_100a");
  SECTION("as documented") { expected = CUBLAS_STATUS_SUCCESS; }
  SECTION("padding that is not zero") {
    tiles[2] = 1;
    expected = CUBLAS_STATUS_SUCCESS;
  }
  SECTION("an older GPU") { set("arch", "sm_90a"); }
  SECTION("MXFP4") { mode = CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0; }
  SECTION("lines of 8 bytes") { depth = 16; }
  SECTION("scales that are misaligned, or short of a tile") {
    b_scales_at = GENERATE(504, 528);
    expected = CUBLAS_STATUS_INVALID_VALUE;
  }

  const Buffer<std::uint8_t> scales(tiles);
  const auto describe = [&]<class T>(cublasLtMatmulDescAttributes_t attribute, T value) {
    cublasLtMatmulDescSetAttribute(operation, attribute, static_cast<void*>(&value), sizeof(T));
  };
  describe(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, mode);
  describe(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, mode);
  describe(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, scales.data());
  describe(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, scales.data() + b_scales_at);
  const Buffer<float> sums(36);
  d_layout = layout(36, 1, 36);
  const float alpha = 1;
  const float beta = 0;
  REQUIRE(cublasLtMatmul(handle, operation, &alpha, codes.data(),
                         layout(depth, 36, 32, CUDA_R_4F_E2M1), codes.data(),
                         layout(depth, 1, 32, CUDA_R_4F_E2M1), &beta, sums.data(), d_layout,
                         sums.data(), d_layout, nullptr, nullptr, 0, nullptr) == expected);
  if (expected != CUBLAS_STATUS_SUCCESS) return;
  std::vector<float> product(36);
  product[33] = 2 * 8 * (1 + 36);
  CHECK((tiles[2] == 0 ? sums.read() == product : std::isnan(sums.read()[33])));
}

TEST_CASE_METHOD(Matmul, "an algorithm relies on the alignment that its heuristic was promised") {
  cublasLtMatmulPreference_t preference = nullptr;
  cublasLtMatmulPreferenceCreate(&preference);
  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  REQUIRE(cublasLtMatmulAlgoGetHeuristic(handle, operation, a_layout, b_layout, d_layout, d_layout,
                                         preference, 1, &best, &found) == CUBLAS_STATUS_SUCCESS);
  algorithm = &best.algo;
  CHECK(run() == CUBLAS_STATUS_SUCCESS);
  ++a_data;
  CHECK(run() == CUBLAS_STATUS_NOT_SUPPORTED);
}

}  // namespace
}  // namespace sim::test

#include "kernels/cuda/linear/cublaslt.h"

#include <cublasLt.h>

#include <cstdint>
#include <map>
#include <optional>
#include <type_traits>

#include "base/error.h"
#include "base/log.h"
#include "kernels/cuda/linear/dispatch.h"
#include "kernels/cuda/runtime/library.h"

namespace sluice::kernels::cuda {
namespace {

template <class Pointer>
using Owned = std::unique_ptr<std::remove_pointer_t<Pointer>, cublasStatus_t (*)(Pointer)>;

struct Api {
  void* library;
  SLUICE_IMPORT(create, cublasLtCreate);
  SLUICE_IMPORT(destroy, cublasLtDestroy);
  SLUICE_IMPORT(status_text, cublasLtGetStatusString);
  SLUICE_IMPORT(create_operation, cublasLtMatmulDescCreate);
  SLUICE_IMPORT(set_operation, cublasLtMatmulDescSetAttribute);
  SLUICE_IMPORT(destroy_operation, cublasLtMatmulDescDestroy);
  SLUICE_IMPORT(create_layout, cublasLtMatrixLayoutCreate);
  SLUICE_IMPORT(destroy_layout, cublasLtMatrixLayoutDestroy);
  SLUICE_IMPORT(create_preference, cublasLtMatmulPreferenceCreate);
  SLUICE_IMPORT(set_preference, cublasLtMatmulPreferenceSetAttribute);
  SLUICE_IMPORT(destroy_preference, cublasLtMatmulPreferenceDestroy);
  SLUICE_IMPORT(heuristic, cublasLtMatmulAlgoGetHeuristic);
  SLUICE_IMPORT(matmul, cublasLtMatmul);
};

cudaDataType data_type(DType type) {
  if (type == DType::kF32) return CUDA_R_32F;
  return type == DType::kBF16 ? CUDA_R_16BF : CUDA_R_16F;
}

cudaDataType operand_type(const CublasLt::Shape& shape) {
  if (shape.codes == CublasLt::Codes::kNone) return data_type(shape.type);
  return shape.codes == CublasLt::Codes::kNvfp4 ? CUDA_R_4F_E2M1 : CUDA_R_8F_E4M3;
}

class LoadedCublasLt final : public CublasLt {
 public:
  explicit LoadedCublasLt(const char* file)
      : api_{open_library(file)},
        handle_(make(api_.create, api_.destroy)),
        preference_(make(api_.create_preference, api_.destroy_preference)) {
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{kWorkspaceBytes});
    // The other schemes would round partial sums to the output's type.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    for (const auto attribute :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      prefer(attribute, std::uint32_t{kAlignment});
    }
  }

  bool supports(const Shape& shape) override { return algorithm_for(shape).has_value(); }

  void multiply(const Product& product, cudaStream_t stream) override {
    const auto& algorithm = algorithm_for(product.shape);
    SLUICE_CHECK(algorithm.has_value());
    const auto [weight, in, out] = layouts_of(product.shape);
    const auto operation = operation_of(product.shape);
    const float alpha = product.scale;
    const float beta = product.accumulate ? 1 : 0;
    check(api_.matmul(handle_.get(), operation.get(), &alpha, product.weight, weight.get(),
                      product.in, in.get(), &beta, product.out, out.get(), product.out, out.get(),
                      &*algorithm, product.workspace, kWorkspaceBytes, stream));
  }

 private:
  struct Layouts {
    Owned<cublasLtMatrixLayout_t> weight;
    Owned<cublasLtMatrixLayout_t> in;
    Owned<cublasLtMatrixLayout_t> out;
  };

  void check(cublasStatus_t status) const {
    if (status != CUBLAS_STATUS_SUCCESS) {
      throw Error("cuBLASLt failed: {}", api_.status_text(status));
    }
  }

  template <class Create, class Pointer, class... Args>
  Owned<Pointer> make(Create create, cublasStatus_t (*destroy)(Pointer), Args... args) const {
    Pointer pointer = nullptr;
    check(create(&pointer, args...));
    return {pointer, destroy};
  }

  template <class T>
  void prefer(cublasLtMatmulPreferenceAttributes_t attribute, T value) {
    check(api_.set_preference(preference_.get(), attribute, &value, sizeof(value)));
  }

  Owned<cublasLtMatmulDesc_t> operation_of(const Shape& shape) const {
    auto operation =
        make(api_.create_operation, api_.destroy_operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    const auto set = [&]<class T>(cublasLtMatmulDescAttributes_t attribute, T value) {
      check(api_.set_operation(operation.get(), attribute, static_cast<const void*>(&value),
                               sizeof(T)));
    };
    set(CUBLASLT_MATMUL_DESC_TRANSA, std::int32_t{CUBLAS_OP_T});
    if (shape.codes == Codes::kNvfp4 || shape.codes == Codes::kMxfp8) {
      const std::int32_t mode = shape.codes == Codes::kNvfp4
                                    ? CUBLASLT_MATMUL_MATRIX_SCALE_VEC16_UE4M3
                                    : CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0;
      set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, mode);
      set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, mode);
      set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, shape.weight_scales);
      set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, shape.in_scales);
    }
    return operation;
  }

  // The library is column-major, so it sees each matrix transposed: out^T = (weight^T)^T * in^T.
  Layouts layouts_of(const Shape& shape) const {
    const auto layout = [&](cudaDataType type, int rows, int cols, int pitch) {
      return make(api_.create_layout, api_.destroy_layout, type, cols, rows, pitch);
    };
    const cudaDataType operands = operand_type(shape);
    return {layout(operands, shape.features, shape.cols, shape.weight_pitch),
            layout(operands, shape.rows, shape.cols, shape.cols),
            layout(data_type(shape.out_type), shape.rows, shape.features, shape.features)};
  }

  const std::optional<cublasLtMatmulAlgo_t>& algorithm_for(const Shape& shape) {
    const auto [entry, fresh] = algorithms_.try_emplace(shape);
    if (fresh) {
      const auto [weight, in, out] = layouts_of(shape);
      const auto operation = operation_of(shape);
      cublasLtMatmulHeuristicResult_t best{};
      int found = 0;
      const cublasStatus_t status =
          api_.heuristic(handle_.get(), operation.get(), weight.get(), in.get(), out.get(),
                         out.get(), preference_.get(), 1, &best, &found);
      if (status == CUBLAS_STATUS_SUCCESS && found == 1) entry->second = best.algo;
    }
    return entry->second;
  }

  Api api_;
  Owned<cublasLtHandle_t> handle_;
  Owned<cublasLtMatmulPreference_t> preference_;
  std::map<Shape, std::optional<cublasLtMatmulAlgo_t>> algorithms_;
};

}  // namespace

std::unique_ptr<CublasLt> CublasLt::open(const char* file) {
  try {
    return std::make_unique<LoadedCublasLt>(file);
  } catch (const Error& error) {
    log::warning("large steps will use Sluice's own GEMM, because {} cannot be used: {}", file,
                 error.what());
    return nullptr;
  }
}

}  // namespace sluice::kernels::cuda

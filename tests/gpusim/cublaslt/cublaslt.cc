// A stand-in cuBLASLt for plain f16, bf16, f32 and E4M3 products, and for block-scaled NVFP4 and
// MXFP8, with f32 accumulation. Anything else is refused as not supported.
#include <cublasLt.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <map>
#include <mutex>
#include <variant>

#include "tests/gpusim/api/library.h"
#include "tests/gpusim/cublaslt/product.h"

using namespace sim;

namespace {

struct Context {};

struct Scaling {
  std::int32_t mode = CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F;
  const void* pointer = nullptr;
};

struct Operation {
  std::int32_t transpose_a = CUBLAS_OP_N;
  std::int32_t transpose_b = CUBLAS_OP_N;
  Scaling a, b;
};

struct Layout {
  cudaDataType type;
  std::uint64_t rows;
  std::uint64_t cols;
  std::int64_t leading;
  std::int32_t order = CUBLASLT_ORDER_COL;
};

struct Preference {
  std::uint64_t workspace_bytes = 0;
  std::uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  std::array<std::uint32_t, 4> alignments{256, 256, 256, 256};
};

// What a heuristic promises and demands. Like a real one, it relies on all that it was offered.
struct Algorithm {
  std::uint64_t magic;
  std::uint64_t workspace_bytes;
  std::array<std::uint32_t, 4> alignments;
};

constexpr std::uint64_t kMagic = 0x6770'7573'696d;

struct Refusal {
  cublasStatus_t status;
  const char* reason;
};

void require(bool condition, const char* reason,
             cublasStatus_t status = CUBLAS_STATUS_INVALID_VALUE) {
  if (!condition) throw Refusal{status, reason};
}

void require_support(bool condition, const char* reason) {
  require(condition, reason, CUBLAS_STATUS_NOT_SUPPORTED);
}

struct State {
  std::mutex mutex;
  std::map<const void*, std::variant<Context, Operation, Layout, Preference>> objects;
  std::uintptr_t next = 0x1000;
};

State& state() {
  static auto* const instance = new State;
  return *instance;
}

template <class Body>
cublasStatus_t call(const char* name, Body body) {
  library::count(name);
  const std::lock_guard lock(state().mutex);
  try {
    body();
  } catch (const Refusal& refusal) {
    if (refusal.reason != nullptr) std::fprintf(stderr, "gpusim: %s: %s\n", name, refusal.reason);
    return refusal.status;
  }
  return CUBLAS_STATUS_SUCCESS;
}

template <class Handle, class Object>
void create(Handle* handle, const Object& object) {
  require(handle != nullptr, "a null pointer");
  *handle = reinterpret_cast<Handle>(state().next += 16);  // NOLINT(performance-no-int-to-ptr)
  state().objects[*handle] = object;
}

template <class Object>
Object& find(const void* handle) {
  const auto found = state().objects.find(handle);
  require(found != state().objects.end() && std::holds_alternative<Object>(found->second),
          "a destroyed or unknown handle",
          std::is_same_v<Object, Context> ? CUBLAS_STATUS_NOT_INITIALIZED
                                          : CUBLAS_STATUS_INVALID_VALUE);
  return std::get<Object>(found->second);
}

template <class Object>
cublasStatus_t destroy(const char* name, const void* handle) {
  return call(name, [&] {
    find<Object>(handle);
    state().objects.erase(handle);
  });
}

template <class T>
void set(T& field, const void* value, std::size_t bytes) {
  require(value != nullptr && bytes == sizeof(T), "the size is not that of the attribute");
  std::memcpy(static_cast<void*>(&field), value, bytes);
}

MatrixView view_of(cublasLtMatrixLayout_t handle, std::int32_t operation) {
  const Layout& layout = find<Layout>(handle);
  require_support(layout.type == CUDA_R_16F || layout.type == CUDA_R_16BF ||
                      layout.type == CUDA_R_32F || layout.type == CUDA_R_8F_E4M3 ||
                      layout.type == CUDA_R_4F_E2M1,
                  "only f16, bf16, f32, E4M3 and E2M1 are simulated");
  require_support(layout.order == CUBLASLT_ORDER_COL || layout.order == CUBLASLT_ORDER_ROW,
                  "only column and row order are simulated");
  require(operation == CUBLAS_OP_N || operation == CUBLAS_OP_T, "an unknown transposition");
  require(layout.rows > 0 && layout.cols > 0, "an empty matrix");
  const bool by_rows = layout.order == CUBLASLT_ORDER_ROW;
  require(layout.leading >= static_cast<std::int64_t>(by_rows ? layout.cols : layout.rows),
          "the leading dimension is too small");
  const auto leading = static_cast<std::uint64_t>(layout.leading);
  const MatrixView view{nullptr,     layout.type,           layout.rows,
                        layout.cols, by_rows ? leading : 1, by_rows ? 1 : leading};
  return operation == CUBLAS_OP_T ? view.transposed() : view;
}

// E2M1 has only the scales of NVFP4, and so there is no MXFP4.
BlockScales scales_of(const Scaling& scaling, cudaDataType type) {
  if (scaling.mode == CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F && type != CUDA_R_4F_E2M1) {
    require_support(scaling.pointer == nullptr, "a scale for a whole tensor is not simulated");
    return {};
  }
  const bool nvfp4 =
      type == CUDA_R_4F_E2M1 && scaling.mode == CUBLASLT_MATMUL_MATRIX_SCALE_VEC16_UE4M3;
  const bool mxfp8 =
      type == CUDA_R_8F_E4M3 && scaling.mode == CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0;
  require_support(nvfp4 || mxfp8, "this type does not go with this scaling mode");
  require(scaling.pointer != nullptr && reinterpret_cast<std::uintptr_t>(scaling.pointer) % 16 == 0,
          "block scales need a pointer that is aligned to 16 bytes");
  return {scaling.pointer, nvfp4 ? 16U : 32U};
}

// FP8 needs sm_89, and block scales sm_100. Both operands must be contiguous along k, and every
// line aligned to 16 bytes.
void check_narrow(const Product& p) {
  int device = 0;
  cudaDeviceProp properties{};
  cudaGetDevice(&device);
  cudaGetDeviceProperties(&properties, device);
  require_support(10 * properties.major + properties.minor >= 89, "this GPU has no FP8");
  require_support(p.a_scales.block == p.b_scales.block, "A and B differ in their scaling modes");
  require_support(p.a_scales.block == 0 || properties.major >= 10, "this GPU has no block scales");
  require_support(p.a.col_stride == 1 && p.b.row_stride == 1,
                  "FP8 and FP4 need A transposed, and B not");
  const std::size_t operand_bits =
      (p.a.cols | p.a.row_stride | p.b.col_stride) * p.a.element_bits();
  const std::size_t result_bits = (p.d.rows | p.d.col_stride) * p.d.element_bits();
  require_support((operand_bits | result_bits) % 128 == 0,
                  "FP8 and FP4 need sizes that are multiples of 16 bytes");
}

Product describe(cublasLtHandle_t handle, cublasLtMatmulDesc_t descriptor,
                 const std::array<cublasLtMatrixLayout_t, 4>& layouts) {
  find<Context>(handle);
  const Operation& operation = find<Operation>(descriptor);
  Product p{view_of(layouts[0], operation.transpose_a), view_of(layouts[1], operation.transpose_b),
            view_of(layouts[2], CUBLAS_OP_N), view_of(layouts[3], CUBLAS_OP_N)};
  require(p.a.cols == p.b.rows && p.a.rows == p.d.rows && p.b.cols == p.d.cols &&
              p.c.rows == p.d.rows && p.c.cols == p.d.cols,
          "the shapes do not match");
  p.a_scales = scales_of(operation.a, p.a.type);
  p.b_scales = scales_of(operation.b, p.b.type);
  const bool narrow = p.a.element_bits() <= 8;
  if (narrow) check_narrow(p);
  require_support(
      p.a.type == p.b.type && p.c.type == p.d.type &&
          (narrow ? p.d.element_bits() > 8 : p.d.type == p.a.type || p.d.type == CUDA_R_32F),
      "this combination of types does not exist");
  return p;
}

void check_memory(const Product& p, bool same_layout, const Algorithm& algorithm) {
  const std::array matrices{&p.a, &p.b, &p.c, &p.d};
  for (std::size_t i = 0; i < matrices.size(); ++i) {
    const MatrixView& matrix = *matrices[i];
    if (&matrix == &p.c && p.beta == 0) continue;
    require(library::is_accessible(matrix.data, matrix.bytes()),
            "a matrix is not within one allocation");
    const std::size_t least = p.a.element_bits() <= 8 ? 16 : matrix.element_bits() / 8;
    const std::size_t alignment = std::max<std::size_t>(algorithm.alignments[i], least);
    require_support(reinterpret_cast<std::uintptr_t>(matrix.data) % alignment == 0,
                    "a matrix is less aligned than the heuristic was told");
  }
  for (const auto& [scales, outer] : {std::pair{p.a_scales, p.a.rows}, {p.b_scales, p.b.cols}}) {
    require(scales.block == 0 || library::is_accessible(scales.data, scales.bytes(outer, p.a.cols)),
            "the tiles of block scales are not within one allocation");
  }
  require(p.c.data != p.d.data || same_layout, "C is D, but their layouts differ");
  require(p.d.data != p.a.data && p.d.data != p.b.data, "D is also an input");
}

}  // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return call(__func__, [&] { create(handle, Context{}); });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return destroy<Context>(__func__, handle);
}

std::size_t cublasLtGetVersion() {
  return CUBLAS_VER_MAJOR * 10000 + CUBLAS_VER_MINOR * 100 + CUBLAS_VER_PATCH;
}

const char* cublasLtGetStatusString(cublasStatus_t status) {
  switch (status) {
    case CUBLAS_STATUS_SUCCESS: return "success";
    case CUBLAS_STATUS_NOT_INITIALIZED: return "the library was not initialized";
    case CUBLAS_STATUS_INVALID_VALUE: return "an invalid value was passed";
    case CUBLAS_STATUS_NOT_SUPPORTED: return "the functionality is not supported";
    case CUBLAS_STATUS_EXECUTION_FAILED: return "the function failed to launch on the GPU";
    default: return "unrecognized status";
  }
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* descriptor,
                                        cublasComputeType_t compute, cudaDataType_t scale) {
  return call(__func__, [&] {
    require_support(compute == CUBLAS_COMPUTE_32F && scale == CUDA_R_32F,
                    "only f32 computation and scales are simulated");
    create(descriptor, Operation{});
  });
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t descriptor) {
  return destroy<Operation>(__func__, descriptor);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t descriptor,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, std::size_t bytes) {
  return call(__func__, [&] {
    auto& operation = find<Operation>(descriptor);
    switch (attribute) {
      case CUBLASLT_MATMUL_DESC_TRANSA: return set(operation.transpose_a, value, bytes);
      case CUBLASLT_MATMUL_DESC_TRANSB: return set(operation.transpose_b, value, bytes);
      case CUBLASLT_MATMUL_DESC_A_SCALE_MODE: return set(operation.a.mode, value, bytes);
      case CUBLASLT_MATMUL_DESC_B_SCALE_MODE: return set(operation.b.mode, value, bytes);
      case CUBLASLT_MATMUL_DESC_A_SCALE_POINTER: return set(operation.a.pointer, value, bytes);
      case CUBLASLT_MATMUL_DESC_B_SCALE_POINTER: return set(operation.b.pointer, value, bytes);
      default: require_support(false, "not a simulated attribute");
    }
  });
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          std::uint64_t rows, std::uint64_t cols,
                                          std::int64_t leading) {
  return call(__func__, [&] { create(layout, Layout{type, rows, cols, leading}); });
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return destroy<Layout>(__func__, layout);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                const void* value, std::size_t bytes) {
  return call(__func__, [&] {
    require_support(attribute == CUBLASLT_MATRIX_LAYOUT_ORDER, "not a simulated attribute");
    set(find<Layout>(layout).order, value, bytes);
  });
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return call(__func__, [&] { create(preference, Preference{}); });
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return destroy<Preference>(__func__, preference);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, std::size_t bytes) {
  return call(__func__, [&] {
    auto& preference = find<Preference>(handle);
    if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) {
      set(preference.workspace_bytes, value, bytes);
    } else if (attribute == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) {
      set(preference.reductions, value, bytes);
    } else {
      const int matrix = attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
      require_support(matrix >= 0 && matrix < 4, "not a simulated attribute");
      set(preference.alignments[matrix], value, bytes);
    }
  });
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t descriptor,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference_handle,
                                              int wanted, cublasLtMatmulHeuristicResult_t results[],
                                              int* found) {
  return call(__func__, [&] {
    require(wanted > 0 && results != nullptr && found != nullptr, "no room for results");
    *found = 0;
    describe(handle, descriptor, {a, b, c, d});
    const Preference& preference = find<Preference>(preference_handle);
    const Algorithm algorithm{kMagic, preference.workspace_bytes, preference.alignments};
    results[0] = {.workspaceSize = algorithm.workspace_bytes, .wavesCount = 1};
    std::memcpy(&results[0].algo, &algorithm, sizeof algorithm);
    *found = 1;
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t descriptor,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* chosen,
                              void* workspace, std::size_t workspace_bytes, cudaStream_t stream) {
  return call(__func__, [&] {
    Product product = describe(handle, descriptor, {a_layout, b_layout, c_layout, d_layout});
    set(product.alpha, alpha, sizeof(float));
    set(product.beta, beta, sizeof(float));
    product.a.data = a;
    product.b.data = b;
    product.c.data = c;
    product.d.data = d;

    Algorithm algorithm{kMagic, workspace_bytes, {}};
    if (chosen != nullptr) std::memcpy(&algorithm, chosen, sizeof algorithm);
    require(algorithm.magic == kMagic, "the algorithm is not from a heuristic");
    check_memory(product, c_layout == d_layout, algorithm);
    require(workspace_bytes >= algorithm.workspace_bytes, "the workspace is too small");
    require(workspace_bytes == 0 || (library::is_accessible(workspace, workspace_bytes) &&
                                     reinterpret_cast<std::uintptr_t>(workspace) % 256 == 0),
            "the workspace must be device memory, aligned to 256 bytes");

    require(!library::injects("cublaslt"), nullptr, CUBLAS_STATUS_EXECUTION_FAILED);
    const cudaError_t error = library::enqueue(stream, [=] {
      if (workspace_bytes != 0) library::poison(workspace, workspace_bytes);
      product.compute();
    });
    require(error == cudaSuccess, nullptr, CUBLAS_STATUS_EXECUTION_FAILED);
  });
}

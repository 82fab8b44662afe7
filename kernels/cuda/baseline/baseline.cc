#include "kernels/cuda/baseline/baseline.h"

#include <algorithm>

#include "kernels/cuda/linear/cublaslt.h"
#include "kernels/cuda/linear/dispatch.h"
#include "kernels/cuda/linear/layout.h"
#include "kernels/cuda/runtime/memory.h"
#include "kernels/cuda/runtime/status.h"
#include "kernels/cuda/runtime/step.h"

namespace sluice::kernels::cuda {
namespace {

struct CopyCall {
  std::byte* to;
  const std::byte* from;
  std::size_t bytes;
};

void enqueue_copy(const CopyCall& call, cudaStream_t stream) {
  check(cudaMemcpyAsync(call.to, call.from, call.bytes, cudaMemcpyDeviceToDevice, stream),
        "copy memory");
}

struct ProductCall {
  CublasLt* library;
  CublasLt::Product product;
};

void enqueue_product(const ProductCall& call, cudaStream_t stream) {
  call.library->multiply(call.product, stream);
}

CublasLt::Shape shape_of(const Linear& op) {
  const WeightShape& shape = op.weight->shape;
  return {op.in.type, op.out.type, op.in.rows, shape.rows, shape.cols, WeightLayout{shape}.pitch()};
}

class CudaBaseline final : public Baseline {
 public:
  void copy(std::byte* to, const std::byte* from, std::size_t bytes) override {
    step_.begin({});
    step_.call<enqueue_copy>(CopyCall{to, from, bytes});
    step_.finish();
  }

  bool multiply(std::span<const Linear> products, StepKind kind) override {
    const auto supported = [&](const Linear& op) { return library_->supports(shape_of(op)); };
    if (!library_ || !std::ranges::all_of(products, supported)) return false;
    step_.begin(kind);
    for (const Linear& op : products) {
      step_.call<enqueue_product>(ProductCall{library_.get(),
                                              {shape_of(op), op.weight->data.data(), op.in.data,
                                               op.out.data, workspace_.data(), op.accumulate}});
    }
    step_.finish();
    return true;
  }

 private:
  Buffer workspace_ = allocate_on_device(kWorkspaceBytes);
  std::unique_ptr<CublasLt> library_ = CublasLt::open();
  Step step_{read_traits(), Needs{}, true};
};

}  // namespace

std::unique_ptr<Baseline> make_baseline() { return std::make_unique<CudaBaseline>(); }

}  // namespace sluice::kernels::cuda

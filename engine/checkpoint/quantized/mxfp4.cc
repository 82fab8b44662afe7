// gpt-oss's MXFP4, in which only the experts are quantized. With E experts, N outputs and K inputs:
//
//   NAME_blocks  U8 [E, N, K / 32, 16]   E2M1 codes, with even inputs in the low nibble
//   NAME_scales  U8 [E, N, K / 32]       E8M0

#include "base/error.h"
#include "engine/checkpoint/quantized/method.h"

namespace sluice::engine::quantized {
namespace {

RawTensor matrix_of(const MatrixStack& stack, int index, const RawTensor& tensor) {
  const std::int64_t row_bytes = tensor.row_bytes() / stack.stored_rows();
  return {tensor.origin,
          tensor.dtype,
          tensor.element_bytes,
          {stack.rows, row_bytes},
          stack.rows_of(index, tensor.read, row_bytes)};
}

class Mxfp4 final : public Method {
 public:
  explicit Mxfp4(Config settings) : settings_(std::move(settings)) {}

  PackedMatrix take(const Module& module) override {
    settings_.reject("quant_method", fmt::format("is only for stacks of experts, but {} is "
                                                 "quantized too",
                                                 module.name));
  }

  std::vector<PackedMatrix> take_stack(Safetensors& tensors, const MatrixStack& stack) override {
    if (stack.cols % kMxTile.cols != 0) {
      settings_.reject(
          "quant_method",
          fmt::format("needs whole blocks of 32, but {} has rows of {}", stack.name, stack.cols));
    }
    Shape shape{stack.count, stack.stored_rows(), stack.cols / kMxTile.cols};
    const RawTensor scales = tensors.take_raw(stack.name + "_scales", kE8M0, shape);
    shape.push_back(kMxTile.cols / 2);
    const RawTensor blocks = tensors.take_raw(stack.name + "_blocks", kU8, shape);
    std::vector<PackedMatrix> matrices;
    matrices.reserve(stack.count);
    for (int index = 0; index < stack.count; ++index) {
      matrices.push_back(
          {.codes = stream_codes(matrix_of(stack, index, blocks), kernels::kE2M1, stack.cols),
           .tile = kMxTile,
           .scales = matrix_of(stack, index, scales)});
    }
    return matrices;
  }

 private:
  Config settings_;
};

}  // namespace

std::unique_ptr<Method> make_mxfp4(const Config& settings) {
  return std::make_unique<Mxfp4>(settings);
}

}  // namespace sluice::engine::quantized

#include "kernels/cpu/kernel_choice.h"

#include "kernels/cpu/code_layout.h"

namespace sluice::kernels::cpu {

KernelChoice choose_kernel(const WeightShape& shape) {
  // An instruction multiplies at least twice as many integers as floats, but each group's sum must
  // then be scaled.
  constexpr double kIntegerSpeedup = 1.5;
  if (!shape.quantization) return {"f32 multiply-adds", "the weights are not quantized"};
  const CodeLayout layout(shape);
  if (layout.sums_integers()) {
    return {kIntegerKernel, "weights and inputs are both small whole numbers of steps",
            kIntegerSpeedup};
  }
  return {"f32 multiply-adds on decoded tiles", layout.format.activations
                                                    ? "e4m3 spans too many steps for integer sums"
                                                    : "the inputs are not rounded"};
}

}  // namespace sluice::kernels::cpu

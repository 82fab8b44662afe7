// The operations on quantized weights. Each `op` has at least one row.
#pragma once

#include "kernels/cuda/linear/recording.h"
#include "kernels/cuda/runtime/uploader.h"

namespace sluice::kernels::cuda {

// The type of `source` is bf16 or f16. Throws Error for a shape that the kernels cannot take.
Weight load_quantized(const WeightSource& source, int architecture, Uploader& uploader);

void record_quantized(Recording linear);
void record_quantized(Step& step, const Embed& op);

}  // namespace sluice::kernels::cuda

// NVFP4 and MXFP8 through cuBLASLt. It cannot read codes in fragment order, where neighbours belong
// to different groups, and there is no room for a second copy. So each call repacks the weight into
// scratch memory, a band of features at a time.
#pragma once

#include "base/function_ref.h"
#include "kernels/cuda/linear/recording.h"
#include "kernels/cuda/quantized/kernels.h"

namespace sluice::kernels::cuda {

// The scratch memory of a Linear, and more for a band. Nothing if no step would have bands.
Needs band_needs(const Traits& traits, const Workload& workload);

// Records nothing and returns false if the library or the scratch memory cannot take the product.
// Otherwise `prepare` records what makes the input, for the weight's repacked_method().
bool multiply_in_bands(Recording& linear, const QuantizedWeight& weight,
                       FunctionRef<Operand()> prepare);

}  // namespace sluice::kernels::cuda

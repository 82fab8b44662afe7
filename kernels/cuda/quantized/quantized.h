// The operations on quantized weights. Each `op` has at least one row.
#pragma once

#include "kernels/cuda/linear/recording.h"
#include "kernels/cuda/quantized/kernels.h"
#include "kernels/cuda/runtime/uploader.h"

namespace sluice::kernels::cuda {

// As dense_bytes() and send_dense(). The shape's type is bf16 or f16.
std::size_t quantized_bytes(const WeightShape& shape, int architecture);
void send_quantized(const WeightSource& source, int architecture, std::byte* to,
                    Uploader& uploader);

// For ExpertWeights::directory.
InputRules input_rules_of(const Weight& weight);

void record_quantized(Recording linear);
void record_quantized(Step& step, const Embed& op);

}  // namespace sluice::kernels::cuda

// The rounding of activations, which every device does by these rules. They are those of
// compressed-tensors, so that its checkpoints meet what they were calibrated for.
#pragma once

#include <span>

#include "kernels/quant/format.h"

namespace sluice::kernels {

// What the group scales of a token are relative to, given its largest magnitude.
float global_scale(const ActivationFormat& format, float token_peak);

// The scale of a group, global scale included. It is 0 if the whole group rounds to 0.
float group_scale(const ActivationFormat& format, float group_peak, float global);

// Replaces each x of a token with scale * nearest(x / scale).
void round_activations(const ActivationFormat& format, std::span<float> token);

// Multiplies each `block` values by Sylvester's Hadamard matrix over sqrt(block).
void rotate(std::span<float> values, int block);

}  // namespace sluice::kernels

// How a quantized product is cut into blocks: a pure function of the device and the problem.
#pragma once

#include <optional>
#include <vector>

#include "kernels/cuda/linear/dispatch.h"
#include "kernels/cuda/quantized/method.h"

namespace sluice::kernels::cuda {

// As segments_of(), for a quantized shape.
int quantized_segments_of(const WeightShape& shape);

GemmPlan plan_quantized(const GemmProblem& problem, const MethodChoice& choice);

// That, or plan_gemm().
GemmPlan plan_for_any_format(const GemmProblem& problem, int architecture);

// See Tunable.
std::vector<Candidate> candidates_for(GemmProblem problem, int architecture);

// These GPUs have block-scaled tensor cores that no kernel of ours reaches, but cuBLASLt does.
constexpr bool repacks(int architecture) { return architecture / 10 == 10; }

// An estimate from a B200's peak rates. Repacking reads and writes a weight once: at 8 TB/s, that
// is 0.14 ps for an NVFP4 code and 0.26 ps for an MXFP8 one. Each row then takes 0.22 or 0.44 fs
// for it, where 16-bit tensor cores take 0.89, and a decoded product, at no more than half their
// rate, 1.8. So the copy is repaid by 90 or 190 rows. The rest is a margin for the further launches
// and the round trip of the sums. The engine's quick check must have a case of so many rows.
inline constexpr int kMinRepackedRows = 512;

// The format in which cuBLASLt can multiply a repacked weight, if any. It has no MXFP4.
std::optional<Method> repacked_method(const WeightShape& shape, int architecture);

}  // namespace sluice::kernels::cuda

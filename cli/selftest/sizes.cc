#include "cli/selftest/sizes.h"

#include <algorithm>

namespace sluice::cli::selftest {
namespace {

constexpr kernels::DType kBF16 = kernels::DType::kBF16;

Mixture like_gpt_oss(const kernels::ExpertLoad& load) {
  return {load, true, kernels::Activation::kClampedSwiglu, "mxfp4a16"};
}

}  // namespace

int Sizes::copies_of(std::size_t bytes) const {
  return std::min<std::size_t>(ceil_div(working_set, bytes), most_copies);
}

Sizes small_sizes() {
  return {.random_cases = 3,
          .weights = {{kBF16, 256, 128, true}},
          .format_cases = 1,
          .quantized_weight = {kBF16, 64, 128, true},
          .row_counts = {1, 80},
          .mixtures = {like_gpt_oss({6, 2, 128, 64})},
          .heads = {4, 1, 64},
          .batches = {{2, 1, 600}, {1, 40, 40}},
          .vocab_size = 1000,
          .working_set = 128 << 10,
          .most_copies = 2,
          .seconds = 0};
}

// Of SmolLM2-135M and Llama-3.2-1B. The mixtures are the GPU's, with a quarter of the experts.
Sizes cpu_sizes() {
  return {.random_cases = 40,
          .weights = {{kBF16, 960, 576},
                      {kBF16, 3072, 576, true},
                      {kBF16, 16384, 2048, true},
                      {kBF16, 2048, 8192},
                      {kernels::DType::kF16, 2048, 2048}},
          .format_cases = 12,
          .quantized_weight = {kBF16, 2048, 8192},
          .row_counts = {1, 4, 16, 36, 240},
          .mixtures = {{{32, 8, 2048, 768}}, like_gpt_oss({8, 4, 2880, 2880})},
          .heads = {32, 8, 64},
          .batches = {{1, 1, 2048}, {1, 1, 8000}, {16, 1, 512}, {1, 256, 512}},
          .vocab_size = 128256,
          .working_set = 256 << 20,
          .most_copies = 256,
          .seconds = 0.2};
}

// Of Llama-3.1-8B. The mixtures are those of Qwen3-30B-A3B and gpt-oss-20b.
Sizes gpu_sizes() {
  return {.random_cases = 36,
          .weights = {{kBF16, 6144, 4096},
                      {kBF16, 4096, 4096},
                      {kBF16, 28672, 4096, true},
                      {kBF16, 4096, 14336}},
          .format_cases = 6,
          .quantized_weight = {kBF16, 4096, 14336},
          .row_counts = {1, 16, 64, 256, 2048},
          .mixtures = {{{128, 8, 2048, 768}}, like_gpt_oss({32, 4, 2880, 2880})},
          .heads = {32, 8, 128},
          .batches = {{1, 1, 1024}, {1, 1, 32768}, {64, 1, 2048}, {1, 2048, 2048}, {1, 512, 8192}},
          .vocab_size = 128256,
          .working_set = 1 << 30,
          .most_copies = 256,
          .seconds = 0.1};
}

}  // namespace sluice::cli::selftest

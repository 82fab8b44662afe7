#include "engine/pooler.h"

#include <cmath>
#include <numeric>

namespace sluice::engine {

using scheduler::Pooling;

Pooler::Pooler(const Decoder& model, kernels::Device& device)
    : width_(model.hidden_size()),
      scale_(width_),
      bias_(width_),
      epsilon_(model.final_norm.epsilon),
      centered_(model.final_norm.centered) {
  const NormWeights& norm = model.final_norm;
  if (norm.scale.size() > 0) device.download(norm.scale.data(), scale_);
  if (norm.bias.size() > 0) device.download(norm.bias.data(), bias_);
}

int Pooler::rows_of(const scheduler::Chunk& chunk, const Slot& slot) {
  switch (slot.sampling.pooling) {
    case Pooling::kMean: return static_cast<int>(chunk.tokens.size());
    case Pooling::kLastToken: return chunk.end() == slot.prompt_length ? 1 : 0;
    case Pooling::kNone: break;
  }
  return 0;
}

void Pooler::add(const scheduler::Chunk& chunk, std::span<const float> states, Slot& slot,
                 scheduler::ChunkResult& result) const {
  if (states.empty()) return;
  slot.pooled.resize(width_);
  for (; !states.empty(); states = states.subspan(width_)) {
    add_normalized(states.first(width_), slot.pooled);
  }
  if (chunk.end() < slot.prompt_length) return;

  const int rows = slot.sampling.pooling == Pooling::kMean ? slot.prompt_length : 1;
  result.embedding.reserve(width_);
  for (const double sum : slot.pooled) {
    result.embedding.push_back(static_cast<float>(sum / rows));
    result.non_finite |= !std::isfinite(result.embedding.back());
  }
}

void Pooler::add_normalized(std::span<const float> state, std::span<double> sum) const {
  const auto count = static_cast<double>(width_);
  const double mean = centered_ ? std::accumulate(state.begin(), state.end(), 0.0) / count : 0;
  double squares = 0;
  for (const float value : state) squares += (value - mean) * (value - mean);
  const double gain = 1 / std::sqrt(squares / count + epsilon_);
  for (std::size_t i = 0; i < width_; ++i)
    sum[i] += (state[i] - mean) * gain * scale_[i] + bias_[i];
}

}  // namespace sluice::engine

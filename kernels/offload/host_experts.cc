#include "kernels/offload/host_experts.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <utility>

#include "base/error.h"

namespace sluice::kernels::offload {
namespace {

// Of the inputs, the outputs, the assignments' weights, and the norm's scale and bias.
std::size_t bytes_to_copy(std::size_t rows, int hidden, int active) {
  return sizeof(float) * (rows * (2 * hidden + active) + 2 * hidden);
}

}  // namespace

void HostExperts::add(Projection projection, std::span<const WeightSource> experts) {
  std::vector<WeightSource> sources(experts.begin(), experts.end());
  for (WeightSource& source : sources) {
    if (adapt_ && source.shape.quantization) adapt_(*source.shape.quantization);
  }
  (projection == Projection::kUp ? up_ : down_).push_back(cpu_->load_experts(sources));
}

// One row is bound by reading the weights, and many by arithmetic. Each trial takes another layer,
// which the processor's caches do not hold.
void HostExperts::measure(std::span<const LayerSize> sizes, Rates& rates) {
  constexpr int kTrials = 3;
  constexpr int kFewExperts = 4;
  constexpr int kManyRows = 32;
  for (int trial = 0; trial < kTrials; ++trial) {
    const int layer = trial % static_cast<int>(sizes.size());
    const LayerSize& size = sizes[layer];
    const int active = std::min(kFewExperts, size.experts);
    rates.cpu_bytes =
        std::max(rates.cpu_bytes, active * size.bytes / seconds_for(layer, 1, active));
    rates.cpu_multiply_adds = std::max(
        rates.cpu_multiply_adds, kManyRows * size.multiply_adds / seconds_for(layer, kManyRows, 1));
  }
}

double HostExperts::seconds_for(int layer, int rows, int active) {
  const ExpertWeights& down = down_[layer];
  const int hidden = down.shape().rows;
  cpu_->reserve({.rows = rows, .mixture = {down.count(), active, hidden, down.shape().cols}});
  std::vector<float> values(rows * hidden, 1);
  std::vector<float> weights(rows * active);
  std::vector<ExpertId> chosen(rows * active);
  for (int pair = 0; pair < rows * active; ++pair) chosen[pair] = pair % active;
  const Matrix matrix{values.data(), rows, hidden};

  const auto start = std::chrono::steady_clock::now();
  cpu_->run(Experts{.in = matrix,
                    .assignments = {chosen.data(), active, weights.data(), active},
                    .up = &up_[layer],
                    .activation = Activation::kSilu,
                    .down = &down,
                    .out = matrix});
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void HostExperts::reserve(const Workload& workload) {
  cpu_->reserve({.rows = workload.rows, .mixture = workload.mixture});
  const std::size_t bytes =
      bytes_to_copy(workload.rows, workload.mixture.hidden, workload.mixture.active);
  if (bytes > pinned_.size()) pinned_ = pager_.allocate_pinned(bytes);
}

void HostExperts::run(int layer, const Experts& op, ExpertId* chosen) {
  const int rows = op.in.rows;
  const int hidden = op.in.cols;
  const int active = op.assignments.active;
  SLUICE_CHECK(bytes_to_copy(rows, hidden, active) <= pinned_.size());

  std::array<Pager::Copy, 5> downloads;
  std::size_t count = 0;
  auto* free = pinned_.data<float>();
  const auto download = [&](const void* from, std::size_t floats) -> float* {
    if (from == nullptr) return nullptr;
    downloads[count++] = {free, from, sizeof(float) * floats};
    return std::exchange(free, free + floats);
  };
  Experts own = op;
  own.up = &up_[layer];
  own.down = &down_[layer];
  own.in.data = download(op.in.data, rows * hidden);
  own.out.data = op.out.data == op.in.data ? own.in.data : download(op.out.data, rows * hidden);
  own.assignments = {chosen, active, download(op.assignments.weights, rows * active), active};
  if (own.norm) {
    own.norm->scale = download(op.norm->scale, hidden);
    own.norm->bias = download(op.norm->bias, hidden);
  }
  pager_.copy(std::span(downloads).first(count));
  cpu_->run(own);
  pager_.copy(std::array{Pager::Copy{op.out.data, own.out.data, rows * op.out.row_bytes()}});
}

}  // namespace sluice::kernels::offload

#include "kernels/cpu/experts.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace sluice::kernels::cpu {
namespace {

constexpr std::int32_t kNoPlace = -1;

// Of a row: its prepared inputs, and for each of its pairs a middle and a result.
std::size_t floats_per_row(int active, int hidden, int intermediate) {
  return packed_inputs(hidden) + active * (intermediate + hidden);
}

}  // namespace

std::size_t ExpertRunner::scratch_bytes(const Workload& workload) {
  const auto [experts, active, hidden, intermediate] = workload.mixture;
  if (experts == 0) return 0;
  return sizeof(float) * workload.rows * floats_per_row(active, hidden, intermediate);
}

void ExpertRunner::reserve(const Workload& workload, Device& device) {
  scratch_ = device.allocate(scratch_bytes(workload));
  ends_.reserve(workload.mixture.experts);
  jobs_.reserve(workload.mixture.experts);
  rows_.resize(workload.rows * workload.mixture.active);
  places_.resize(rows_.size());
}

// Runs make_job(weight, first place, places) for each expert that has any.
template <class MakeJob>
void ExpertRunner::multiply(const ExpertWeights& weights, const MakeJob& make_job) {
  jobs_.clear();
  for (int expert = 0, first = 0; expert < weights.count(); first = ends_[expert++]) {
    if (ends_[expert] == first) continue;
    jobs_.push_back(make_job(&weights.each[expert], first, ends_[expert] - first));
  }
  linear_.run(jobs_);
}

void ExpertRunner::run(const Experts& op) {
  const int rows = op.in.rows;
  if (rows == 0) return;
  const int active = op.assignments.active;
  const int hidden = op.in.cols;
  const int intermediate = op.down->shape().cols;
  SLUICE_CHECK(rows * active <= std::ssize(rows_) &&
               sizeof(float) * rows * floats_per_row(active, hidden, intermediate) <=
                   scratch_.size());
  auto* prepared = scratch_.data<float>();
  const Matrix middle{prepared + rows * packed_inputs(hidden), rows * active, intermediate};
  const Matrix results{middle.row(middle.rows), middle.rows, hidden};
  sort_pairs(op);
  if (ends_.back() == 0) return;  // all are absent

  // Rounding a row costs more than copying it, so that is done once for all of its experts.
  const bool prepare_once = op.up->share_inputs && op.up->shape().quantization;
  if (prepare_once) {
    linear_.prepare({.in = op.in, .norm = op.norm, .weight = op.up->each.data(), .out = op.out},
                    prepared);
  }
  multiply(*op.up, [&](const Weight* weight, int first, int count) {
    return TiledLinear{.op = {op.in, op.norm, weight, op.activation, middle.slice(first, count)},
                       .sources = &rows_[first],
                       .prepared = prepare_once ? prepared : nullptr};
  });
  multiply(*op.down, [&](const Weight* weight, int first, int count) {
    return TiledLinear{
        {.in = middle.slice(first, count), .weight = weight, .out = results.slice(first, count)}};
  });
  pool_.run(rows, [&](int row, int) { combine(op, results, row); });
}

void ExpertRunner::sort_pairs(const Experts& op) {
  const auto for_pairs = [&op](const auto& visit) {
    for (int row = 0, pair = 0; row < op.in.rows; ++row) {
      const ExpertId* experts = op.assignments.from(row).experts;
      for (int rank = 0; rank < op.assignments.active; ++rank, ++pair) {
        const ExpertId expert = op.slot_of(experts[rank]);
        if (expert != kAbsentExpert) visit(pair, row, expert);
      }
    }
  };
  ends_.assign(op.up->count(), 0);
  std::fill_n(places_.begin(), op.in.rows * op.assignments.active, kNoPlace);
  for_pairs([&](int, int, ExpertId expert) { ++ends_.at(expert); });
  std::exclusive_scan(ends_.begin(), ends_.end(), ends_.begin(), 0);
  for_pairs([&](int pair, int row, ExpertId expert) {
    places_[pair] = ends_[expert]++;
    rows_[places_[pair]] = row;
  });
}

void ExpertRunner::combine(const Experts& op, const Matrix& results, int row) const {
  const int active = op.assignments.active;
  const float* terms[kMaxActiveExperts];
  float weights[kMaxActiveExperts];
  std::size_t count = 0;
  for (int pair = row * active; pair < (row + 1) * active; ++pair) {
    if (places_[pair] == kNoPlace) continue;
    terms[count] = results.row(places_[pair]);
    weights[count++] = op.assignments.weights[pair];
  }
  if (count > 0) routines_.add_weighted({terms, count}, weights, op.out.cols, op.out.row(row));
}

}  // namespace sluice::kernels::cpu

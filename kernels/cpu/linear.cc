#include "kernels/cpu/linear.h"

#include <algorithm>

#include "base/error.h"

namespace sluice::kernels::cpu {
namespace {

// Every strip passes over a band of tiles before the next band starts. A band's inputs should stay
// in the L2 cache, but it must be tall enough to hide the reading of the weights.
constexpr int kBandInputs = 128 * 1024;
constexpr int kShortestBand = 64;

int expert_inputs(const Workload& workload) {
  return std::max(workload.mixture.hidden, workload.mixture.intermediate);
}

}  // namespace

// A worker transforms one row at a time, from one half of its room to the other.
std::size_t LinearRunner::room_floats(const Workload& workload) {
  return 2 * packed_inputs(std::max(workload.linear_inputs, expert_inputs(workload)));
}

std::size_t LinearRunner::scratch_bytes(const Workload& workload) const {
  const std::size_t per_row =
      std::max(packed_inputs(workload.linear_inputs),
               workload.mixture.active * packed_inputs(expert_inputs(workload)));
  return sizeof(float) * (pool_.size() * room_floats(workload) + workload.rows * per_row);
}

void LinearRunner::reserve(const Workload& workload, Device& device) {
  scratch_ = device.allocate(scratch_bytes(workload));
  room_floats_ = room_floats(workload);
  tiles_.reserve(workload.rows * std::max(1, workload.mixture.active));
  bands_.reserve(tiles_.capacity());
}

void LinearRunner::run(const Linear& op) {
  SLUICE_CHECK(op.in.rows == op.out.rows);
  TiledLinear job{op};
  run(std::span(&job, 1));
}

void LinearRunner::run(std::span<TiledLinear> jobs) {
  tiles_.clear();
  bands_.clear();
  float* packed = room_of(pool_.size());
  for (TiledLinear& job : jobs) {
    const Linear& op = job.op;
    const WeightShape& shape = op.weight->shape;
    SLUICE_CHECK(op.in.cols == shape.cols && op.first_output + shape.outputs() <= op.out.cols);
    job.tiles = ceil_div(op.out.rows, routines_.tile_rows);
    job.packed = packed;
    packed = job.row_inputs(op.out.rows);
    for (int tile = 0; tile < job.tiles; ++tile) tiles_.push_back({&job, tile, tile + 1});

    const int band_rows = std::clamp(kBandInputs / shape.cols, kShortestBand, kTallestBand);
    const int bands = ceil_div(job.tiles, band_rows / routines_.tile_rows);
    for (int band = 0; band < bands; ++band) {
      bands_.push_back({&job, band * job.tiles / bands, (band + 1) * job.tiles / bands});
    }
  }
  SLUICE_CHECK(reinterpret_cast<std::byte*>(packed) <= scratch_.data() + scratch_.size());

  const Routines::Product& product = product_for(jobs.front().op);
  pool_.run(static_cast<int>(tiles_.size()), [&](int task, int worker) {
    product.pack_inputs(*tiles_[task].job, tiles_[task].first, room_of(worker));
  });
  const int strips = StripLayout{jobs.front().op.weight->shape}.strips();
  pool_.run(static_cast<int>(bands_.size()) * strips, [&](int task, int) {
    const auto [job, first, end] = bands_[task / strips];
    product.multiply(*job, task % strips, first, end);
  });
}

void LinearRunner::prepare(const Linear& op, float* prepared) {
  const TiledLinear job{.op = op, .tiles = op.out.rows, .packed = prepared};
  pool_.run(job.tiles,
            [&](int row, int worker) { product_for(op).pack_inputs(job, row, room_of(worker)); });
}

}  // namespace sluice::kernels::cpu

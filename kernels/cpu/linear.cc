#include "kernels/cpu/linear.h"

#include <algorithm>

#include "base/error.h"

namespace sluice::kernels::cpu {
namespace {

// Every strip passes over a band of tiles before the next band starts. A band's inputs should stay
// in the L2 cache, but it must be tall enough to hide the reading of the weights.
constexpr int kBandInputs = 128 * 1024;
constexpr int kShortestBand = 64;

// A worker transforms one row at a time, from one half of its room to the other.
constexpr int kRowsPerWorker = 2;

}  // namespace

std::size_t linear_scratch_bytes(int rows, int cols, int workers) {
  return sizeof(float) * (rows + kRowsPerWorker * workers) * packed_inputs(cols);
}

void run_linear(const Linear& op, const Routines& routines, ThreadPool& pool, float* scratch) {
  const WeightShape& shape = op.weight->shape;
  SLUICE_CHECK(op.in.cols == shape.cols && op.first_output + shape.outputs() <= op.out.cols &&
               op.in.rows == op.out.rows);
  const Routines::Product& product = shape.quantization ? routines.coded : routines.plain;
  const TiledLinear job{op, ceil_div(op.in.rows, routines.tile_rows), scratch};
  pool.run(job.tiles, [&](int tile, int worker) {
    product.pack_inputs(job, tile, job.row_inputs(op.in.rows + kRowsPerWorker * worker));
  });

  const int strips = StripLayout{shape}.strips();
  const int band_rows = std::clamp(kBandInputs / op.in.cols, kShortestBand, kTallestBand);
  const int bands = ceil_div(job.tiles, band_rows / routines.tile_rows);
  pool.run(bands * strips, [&](int task, int) {
    const int band = task / strips;
    product.multiply(job, task % strips, band * job.tiles / bands, (band + 1) * job.tiles / bands);
  });
}

}  // namespace sluice::kernels::cpu

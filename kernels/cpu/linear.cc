#include "kernels/cpu/linear.h"

#include <algorithm>

#include "base/error.h"

namespace sluice::kernels::cpu {
namespace {

// Every strip passes over a band of tiles before the next band starts. A band's inputs should stay
// in the L2 cache, but it must be tall enough to hide the reading of the weights.
constexpr int kBandInputs = 128 * 1024;
constexpr int kShortestBand = 64;

}  // namespace

void run_linear(const Linear& op, const Routines& routines, ThreadPool& pool, float* scratch) {
  const StripLayout layout{op.weight->shape};
  SLUICE_CHECK(op.in.cols == layout.shape.cols && op.out.cols == layout.shape.outputs() &&
               op.in.rows == op.out.rows);
  const TiledLinear job{op, ceil_div(op.in.rows, routines.tile_rows), scratch};
  pool.run(job.tiles, [&](int tile, int) { routines.pack_inputs(job, tile); });

  const int strips = layout.strips();
  const int bands = ceil_div(op.in.rows, std::max(kShortestBand, kBandInputs / op.in.cols));
  pool.run(bands * strips, [&](int task, int) {
    const int band = task / strips;
    routines.multiply(job, task % strips, band * job.tiles / bands, (band + 1) * job.tiles / bands);
  });
}

}  // namespace sluice::kernels::cpu

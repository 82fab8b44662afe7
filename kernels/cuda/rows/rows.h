// The operations that make or move whole rows. Each `op` has at least one.
#pragma once

#include "kernels/cuda/rows/kernels.h"

namespace sluice::kernels::cuda {

Needs rows_needs(const Workload& workload);

// Checks an Embed from a table of any format, and stages its ids.
RowIds stage_ids(Step& step, const Rows& rows, const Embed& op);

void record_embed(Step& step, const Embed& op);  // the table has 16 bits
void record_gather(Step& step, const Gather& op);
void record_rotations(Step& step, const Rotations& op);

}  // namespace sluice::kernels::cuda

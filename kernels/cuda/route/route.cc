#include "kernels/cuda/route/route.h"

#include "base/error.h"
#include "kernels/cuda/route/kernels.h"

namespace sluice::kernels::cuda {

// Only the row count is staged.
Needs route_needs(const Workload& /*workload*/) { return {.staged_bytes = sizeof(int) + 16}; }

void record_route(Step& step, const Route& op) {
  const Routing& routing = op.routing;
  const int experts = op.logits.cols;
  SLUICE_CHECK(op.logits.type == DType::kF32 && experts <= kMaxExperts);
  SLUICE_CHECK(experts % routing.groups == 0 && routing.kept_groups <= routing.groups);
  const int competing = experts / routing.groups * routing.kept_groups;
  SLUICE_CHECK(op.out.active <= std::min(competing, kMaxActiveExperts));

  const Rows rows = step.rows(op.logits.rows);
  launch_route(step, rows.bucket, {op.logits.row(0), rows.count, experts, routing, op.out});
}

}  // namespace sluice::kernels::cuda

// Any node but the first: it joins the leader, and runs its ranks until it is told to stop.
#pragma once

#include <functional>

#include "engine/parallel/node.h"

namespace sluice::engine::parallel {

// As follow() in cluster.h.
void run_follower(NodeSetup setup, const std::function<bool()>& wants_to_leave);

}  // namespace sluice::engine::parallel

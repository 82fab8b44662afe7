// One model on several ranks: a process for each node, and in it a thread and a device for each
// rank. Node 0 leads, and the others run what it sends them. See docs/distributed.md.
#pragma once

#include <functional>
#include <memory>

#include "engine/load.h"
#include "engine/parallel/options.h"

namespace sluice::engine::parallel {

// For node 0. Returns an executor over all ranks once they are ready; for a lone rank, that is
// engine::load(). Throws Error.
std::unique_ptr<scheduler::Executor> lead(const EngineOptions& engine,
                                          const ClusterOptions& cluster);

// For the other nodes. Returns when the leader shuts down, and throws Error if any rank is lost.
// Once `wants_to_leave`, which another thread polls, the leader is asked to shut down.
void follow(const EngineOptions& engine, const ClusterOptions& cluster,
            const std::function<bool()>& wants_to_leave);

}  // namespace sluice::engine::parallel

#pragma once

#include <memory>

#include "scheduler/executor.h"
#include "scheduler/policy.h"

namespace sluice::scheduler {

// Guesses with a smaller model, which has a KV cache and a prefix cache of its own. It samples with
// each request's options and random numbers, so it is right wherever the two models nearly agree,
// and not only where one token is likely. If its executor is lost, it warns and guesses no more.
std::shared_ptr<Drafter> make_model_drafter(std::unique_ptr<Executor> executor,
                                            bool prefix_caching);

}  // namespace sluice::scheduler

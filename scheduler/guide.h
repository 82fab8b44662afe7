#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <span>

#include "base/types.h"
#include "scheduler/constraint.h"
#include "scheduler/masks.h"

namespace sluice::scheduler {

// Hands a task to another thread.
using Post = std::function<void(std::function<void()>)>;

// Keeps a sequence's constraint in step with its output, on other threads, and gets its masks from
// there. No call waits for the constraint.
class Guide {
 public:
  Guide(std::shared_ptr<TokenConstraint> constraint, int vocab_size, Post post);

  // For the token that follows the output so far, and then for the one after each draft.
  std::shared_ptr<PendingMasks> masks(std::span<const TokenId> drafts = {});
  // For the token after one that is still being sampled. Work on them starts in accept().
  std::shared_ptr<PendingMasks> masks_ahead();

  // Adds what one chunk yielded to the output.
  void accept(std::span<const TokenId> tokens);
  // Gives up all masks ahead.
  void roll_back();

  bool is_busy() const;
  // Whether it has turned out that no token may follow the output.
  bool is_at_dead_end() const;

 private:
  class Worker;

  std::shared_ptr<Worker> worker_;  // shared with its task, which may outlast the sequence
  Post post_;
  std::deque<std::shared_ptr<PendingMasks>> ahead_;
};

}  // namespace sluice::scheduler

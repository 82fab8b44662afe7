#include "scheduler/guide.h"

#include <algorithm>
#include <atomic>
#include <optional>
#include <utility>
#include <vector>

namespace sluice::scheduler {

// The constraint, and the orders that wait for it. At most one task serves them at a time.
class Guide::Worker : public std::enable_shared_from_this<Worker> {
 public:
  Worker(std::shared_ptr<TokenConstraint> constraint, int vocab_size)
      : constraint_(std::move(constraint)), vocab_size_(vocab_size) {}

  void add_output(std::span<const TokenId> tokens) {
    const std::lock_guard lock(mutex_);
    unread_.insert(unread_.end(), tokens.begin(), tokens.end());
  }

  void order(std::shared_ptr<PendingMasks> masks, std::span<const TokenId> drafts,
             const Post& post) {
    std::unique_lock lock(mutex_);
    // A second try at masks that were late must not be late in turn, behind others' tasks.
    if (!busy_ && unread_.empty() && !last_masks_.empty()) {
      const bool same_drafts = std::ranges::equal(drafts, last_drafts_);
      masks->settle(same_drafts ? last_masks_ : std::vector<Mask>{last_masks_.front()});
      return;
    }
    orders_.push_back(
        {std::exchange(unread_, {}), {drafts.begin(), drafts.end()}, std::move(masks)});
    if (busy_.exchange(true)) return;
    lock.unlock();
    post([self = shared_from_this()] { self->serve(); });
  }

  bool is_busy() const { return busy_; }
  bool is_at_dead_end() const { return dead_end_; }

 private:
  struct Order {
    std::vector<TokenId> output;  // since the order before
    std::vector<TokenId> drafts;
    std::shared_ptr<PendingMasks> masks;
  };

  void serve() {
    while (std::optional<Order> order = next_order()) {
      const auto accepts = [&](TokenId token) { return constraint_->accept(token); };
      last_masks_.clear();
      last_drafts_ = std::move(order->drafts);
      if (!dead_end_ && std::ranges::all_of(order->output, accepts)) make_masks();
      dead_end_ = last_masks_.empty();
      order->masks->settle(last_masks_);
    }
  }

  std::optional<Order> next_order() {
    const std::lock_guard lock(mutex_);
    busy_ = !orders_.empty();
    if (orders_.empty()) return std::nullopt;
    Order order = std::move(orders_.front());
    orders_.pop_front();
    return order;
  }

  // Stops at a draft that the constraint refuses, since the model cannot choose it either.
  void make_masks() {
    int accepted = 0;
    while (add_mask() && accepted < std::ssize(last_drafts_) &&
           constraint_->accept(last_drafts_[accepted])) {
      ++accepted;
    }
    if (accepted > 0) constraint_->roll_back(accepted);
  }

  // Returns false, and adds none, if no token is allowed.
  bool add_mask() {
    Mask mask(ceil_div(vocab_size_, 32));
    constraint_->fill_mask(mask);
    if (vocab_size_ % 32 != 0) mask.back() &= (1U << (vocab_size_ % 32)) - 1;
    if (std::ranges::all_of(mask, std::logical_not{})) return false;
    last_masks_.push_back(std::move(mask));
    return true;
  }

  std::mutex mutex_;
  std::vector<TokenId> unread_;
  std::deque<Order> orders_;
  std::atomic<bool> busy_ = false;
  std::atomic<bool> dead_end_ = false;

  // These belong to the task while there is one.
  std::shared_ptr<TokenConstraint> constraint_;
  int vocab_size_;
  std::vector<TokenId> last_drafts_;
  std::vector<Mask> last_masks_;
};

Guide::Guide(std::shared_ptr<TokenConstraint> constraint, int vocab_size, Post post)
    : worker_(std::make_shared<Worker>(std::move(constraint), vocab_size)),
      post_(std::move(post)) {}

std::shared_ptr<PendingMasks> Guide::masks(std::span<const TokenId> drafts) {
  auto masks = std::make_shared<PendingMasks>();
  worker_->order(masks, drafts, post_);
  return masks;
}

std::shared_ptr<PendingMasks> Guide::masks_ahead() {
  return ahead_.emplace_back(std::make_shared<PendingMasks>());
}

void Guide::accept(std::span<const TokenId> tokens) {
  worker_->add_output(tokens);
  if (tokens.size() != 1 || ahead_.empty()) return;
  worker_->order(std::move(ahead_.front()), {}, post_);
  ahead_.pop_front();
}

void Guide::roll_back() {
  for (const auto& masks : std::exchange(ahead_, {})) masks->settle({});
}

bool Guide::is_busy() const { return worker_->is_busy(); }

bool Guide::is_at_dead_end() const { return worker_->is_at_dead_end(); }

}  // namespace sluice::scheduler

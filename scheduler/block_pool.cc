#include "scheduler/block_pool.h"

#include <utility>

#include "base/error.h"

namespace sluice::scheduler {

Block::Block(Block&& other) noexcept
    : pool_(other.pool_), id_(std::exchange(other.id_, kNoBlock)) {}

Block& Block::operator=(Block&& other) noexcept {
  if (this != &other) {
    reset();
    pool_ = other.pool_;
    id_ = std::exchange(other.id_, kNoBlock);
  }
  return *this;
}

void Block::reset() {
  if (id_ != kNoBlock) pool_->release(std::exchange(id_, kNoBlock));
}

Block BlockPool::allocate() {
  SLUICE_CHECK(available() > 0);
  BlockId id = oldest_;
  if (!freed_.empty()) {
    id = freed_.back();
    freed_.pop_back();
  } else if (free() > 0) {
    id = static_cast<BlockId>(entries_.size());
    entries_.emplace_back();
  } else {
    unlink(id);
  }
  entries_[id] = {.references = 1};
  return {*this, id};
}

Block BlockPool::share(BlockId id) {
  Entry& entry = entries_[id];
  if (entry.references++ == 0) {
    SLUICE_CHECK(entry.keep);
    unlink(id);
  }
  return {*this, id};
}

void BlockPool::release(BlockId id) {
  Entry& entry = entries_[id];
  if (--entry.references > 0) return;
  if (entry.keep) {
    link(id);
  } else {
    freed_.push_back(id);
  }
}

void BlockPool::link(BlockId id) {
  entries_[id].older = newest_;
  entries_[id].newer = kNoBlock;
  (newest_ == kNoBlock ? oldest_ : entries_[newest_].newer) = id;
  newest_ = id;
  ++cached_;
}

void BlockPool::unlink(BlockId id) {
  const Entry& entry = entries_[id];
  (entry.older == kNoBlock ? oldest_ : entries_[entry.older].newer) = entry.newer;
  (entry.newer == kNoBlock ? newest_ : entries_[entry.newer].older) = entry.older;
  --cached_;
}

}  // namespace sluice::scheduler

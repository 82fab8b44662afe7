// How the ranks of one model exchange activations. The layers are cut into stages, and each stage
// into shards: shards sum and gather, and each passes its rows to the same shard of the next stage.
#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "kernels/ops.h"

namespace sluice::kernels {

// A key-value store that all ranks share, through which they find each other. Keys are set once,
// and values are any bytes. Safe from any thread.
class Rendezvous {
 public:
  virtual ~Rendezvous() = default;

  virtual void set(const std::string& key, const std::string& value) = 0;
  // Waits until some rank has set the key. Throws Error if it gives up.
  virtual std::string get(const std::string& key) = 0;
};

// A rank's place among the others.
struct Membership {
  int shard = 0;
  int shards = 1;
  int stage = 0;
  int stages = 1;
  std::string address = "127.0.0.1";  // of this host, where other CPU ranks can reach it
  std::chrono::milliseconds connect_timeout = std::chrono::minutes(1);
};

// The largest matrices that will be exchanged. Only their shapes and types count.
struct Traffic {
  Matrix residual;            // f32: what is summed
  std::vector<Matrix> parts;  // for each kind of all_gather(), the widest that any shard gives
};

// Its operations belong to a step of one Device, and are ordered with that device's own. Ranks that
// take part in one must call it in the same order, with the same rows, in steps that are equally
// exact. With no rows it does nothing. It waits for the others without a deadline, until abort(). A
// failure is an Error from the call or from Device::finish(), and there is no recovery.
//
// One thread at a time. Destroy it before its device.
class Collectives {
 public:
  virtual ~Collectives() = default;

  // Such as "NCCL 2.28.3".
  virtual std::string description() const = 0;

  // Sets device memory aside, so that no operation allocates. Call it before any of them.
  virtual void reserve(const Traffic& traffic) = 0;
  virtual std::int64_t reserved_bytes(const Traffic& traffic) const = 0;

  // Where operations accumulate this shard's part of what is to be added to `residual`. It holds
  // zeros, and all_reduce() leaves it so again. For a lone shard it is `residual` itself.
  virtual Matrix addend(const Matrix& residual) = 0;
  // Adds the sum of all shards' addends to `residual`. Every shard gets the same bits. In an exact
  // step the addends are summed in order of shard, so that a row does not depend on its batch.
  virtual void all_reduce(const Matrix& residual) = 0;

  // Sets each row of `whole` to the shards' rows of `part`, side by side. `widths` has the columns
  // of each shard's part. The two have one type, which may be any, and may not overlap.
  virtual void all_gather(const Matrix& part, std::span<const int> widths, const Matrix& whole) = 0;

  // To the next stage, and from the one before. A step that sends may not finish until the next
  // stage receives. They also take any other matrix, of any type, as large as one in the Traffic.
  virtual void send(const Matrix& residual) = 0;
  virtual void receive(const Matrix& residual) = 0;

  // Makes the operation under way, and all later ones, fail. Safe from any thread, at any time, and
  // returns promptly.
  virtual void abort() noexcept = 0;
};

}  // namespace sluice::kernels

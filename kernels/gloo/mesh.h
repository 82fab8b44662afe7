#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "kernels/collectives.h"

namespace sluice::kernels::gloo {

// Gloo's connections from one rank to all the others. Between two ranks, messages arrive in order.
//
// Gloo's ready-made collectives keep their buffers to themselves, so nothing but a timeout can end
// their wait for half a message. Its sends and receives can be interrupted.
class Mesh {
 public:
  // Ranks are numbered stage * shards + shard.
  Mesh(const Membership& membership, Rendezvous& rendezvous);
  ~Mesh();

  // These start a transfer, whose memory is in use until wait(). All three throw Error.
  void send(int rank, std::span<const std::byte> bytes);
  void receive(int rank, std::span<std::byte> bytes);
  void wait();

  // Safe from any thread.
  void abort() noexcept;

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace sluice::kernels::gloo

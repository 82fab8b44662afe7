// How nodes show each other that they belong together.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "engine/load.h"
#include "engine/parallel/messages.h"

namespace sluice::engine::parallel {

// The version, a digest of the model, and every option that changes what ranks compute or exchange.
// Throws Error if the model cannot be read.
Identity identify(const EngineOptions& options);

// The first thing in which `node` differs from the leader, as a sentence.
std::optional<std::string> difference(const Identity& leader, const Identity& other, int node);

std::string make_nonce();

// Each end proves that it has the token, which is never sent. A proof holds for one connection and
// one direction.
struct Handshake {
  enum class Side : std::uint8_t { kLeader, kNode };

  std::string_view token;
  std::string_view leader_nonce;
  std::string_view node_nonce;

  std::string proof(Side side) const;
  bool accepts(Side side, std::string_view offered) const;
};

}  // namespace sluice::engine::parallel

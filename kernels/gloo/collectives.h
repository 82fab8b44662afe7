#pragma once

#include <memory>

#include "kernels/collectives.h"

namespace sluice::kernels::gloo {

// Joins the other ranks through Gloo, and waits for them. It serves any device that computes in
// host memory, and is always exact. Throws Error if it cannot.
std::unique_ptr<Collectives> connect(const Membership& membership, Rendezvous& rendezvous);

}  // namespace sluice::kernels::gloo

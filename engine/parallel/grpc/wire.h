#pragma once

#include "engine/parallel/messages.h"
#include "sluice/cluster/v1/cluster.pb.h"

namespace sluice::engine::parallel {

namespace wire = cluster::v1;

wire::Envelope encode(const Message& message);

// Throws Error for an envelope that holds nothing known.
Message decode(const wire::Envelope& envelope);

}  // namespace sluice::engine::parallel

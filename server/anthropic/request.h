#pragma once

#include "server/json/reader.h"
#include "server/turn/turn.h"

namespace sluice::server::anthropic {

// The body of either route. Unknown fields are ignored, since Claude Code keeps adding some.
Turn parse_request(const json::Value& body);

}  // namespace sluice::server::anthropic

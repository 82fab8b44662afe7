#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "server/json/reader.h"
#include "server/responses/tools.h"
#include "server/turn/turn.h"

namespace sluice::server::responses {

// What a response repeats of its request.
struct Echo {
  Toolbox tools;
  std::vector<std::pair<std::string_view, std::string>> fields;  // with values as JSON text
};

struct ParsedRequest {
  Turn turn;
  Echo echo;
};

ParsedRequest parse_request(const json::Value& body);

}  // namespace sluice::server::responses

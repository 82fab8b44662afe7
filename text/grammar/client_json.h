#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace sluice::text::grammar {

using Json = nlohmann::ordered_json;

// Keeps the order of keys. Throws Error if the text is malformed, too deep, or over the Budget.
Json parse_client_json(std::string_view text);

}  // namespace sluice::text::grammar

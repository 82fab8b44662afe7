#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>
#include <vector>

#include "base/types.h"
#include "text/tokenizer/vocabulary.h"

namespace sluice::text {

// model.vocab and model.merges, which are nearly all of a tokenizer.json. As a JSON tree they
// would take several times the time and memory.
struct ModelTables {
  StringList pieces;
  std::vector<TokenId> ids;  // of the pieces
  StringList merges;         // left, right, left, right, ...
};

// Parses a tokenizer.json in one pass. The two tables are left empty in `tree`, which gets the
// rest.
ModelTables read_document(std::string_view json, nlohmann::json& tree);

}  // namespace sluice::text

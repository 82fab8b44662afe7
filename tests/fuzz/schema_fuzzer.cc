// The input is a letter for how a value is written, and a JSON Schema.
#include <nlohmann/json.hpp>

#include "tests/fuzz/grammars.h"

namespace sluice::test {

void fuzz(std::string_view input) {
  namespace grammar = text::grammar;
  if (input.empty()) return;
  const grammar::Source schema{std::string(input.substr(1)), "schema", input[0] != 'l'};
  if (input[0] == 'p') {
    walk_through(grammar::parameters(schema, {"<p=", ">\n", ">\n", "\n</p>\n"}));
  } else if (input[0] == 'q') {
    walk_through(grammar::json_object(schema, "<|im_end|>"));
  } else if (const Walk walk = walk_through(grammar::json(schema)); walk.finished) {
    SLUICE_CHECK(nlohmann::json::accept(walk.text));
  }
}

}  // namespace sluice::test

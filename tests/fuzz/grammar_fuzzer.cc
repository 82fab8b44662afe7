// The input is a letter, and then a pattern (r), a structural tag (t) or a grammar.
#include "tests/fuzz/grammars.h"

namespace sluice::test {

void fuzz(std::string_view input) {
  namespace grammar = text::grammar;
  if (input.empty()) return;
  const auto describe = input[0] == 'r'   ? grammar::regex
                        : input[0] == 't' ? grammar::structural_tag
                                          : grammar::context_free;
  walk_through(describe({std::string(input.substr(1)), "grammar"}));
}

}  // namespace sluice::test

// Which members an object may have, however they are written.
#pragma once

#include <string>
#include <vector>

#include "text/grammar/rules.h"
#include "text/grammar/schema_logic.h"

namespace sluice::text::grammar {

// The named come in order, and then any of the others.
struct Members {
  struct Named {
    std::string key;
    Schemas value;
    bool required = false;
  };
  struct Other {
    Dfa keys;
    Schemas value;
  };

  std::vector<Named> named;
  std::vector<Other> others;  // no key is in two of them, or is named
  Count count;
};

Members members_of(const Case& object, SchemaLogic& logic, bool strict);

// Every list of members, given how each named one is written, and how any other is.
Nfa member_lists(const Members& members, const std::vector<Nfa>& named, const Nfa& other,
                 const Nfa& separator, RuleBuilder& rules);

}  // namespace sluice::text::grammar

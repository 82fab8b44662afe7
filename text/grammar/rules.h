// A context-free grammar in which each rule is an automaton, whose edges may call other rules.
#pragma once

#include <map>
#include <vector>

#include "text/grammar/automaton.h"

namespace sluice::text::grammar {

struct Repeat {
  int rule = 0;
  Count count;
};

struct Rules {
  std::vector<Dfa> bodies;
  std::vector<Repeat> repeats;
  std::vector<int> nullable;  // the rules that match the empty text
  int root = 0;               // nothing calls it
};

// Masks are cached by a rule's state, and the tokens that run past the rule's end are checked anew
// at every step. So a rule should be a whole lexeme, such as a string with its quotes.
class RuleBuilder {
 public:
  // For a rule that is called before its body is known.
  int declare();
  void define(int rule, Dfa body);
  static Nfa call(int rule) { return Nfa(kFirstCall + rule); }

  // Calls a rule with this body. Equal bodies share one.
  Nfa call(const Dfa& body) { return call(intern(body)); }

  // Like body.repeated(count), at a cost that does not grow with the count. `body` must not match
  // the empty text.
  Nfa counted(const Nfa& body, Count count);

  // Drops the calls that can never return, so that no output can reach a dead end.
  Rules finish(const Nfa& root) &&;

 private:
  int intern(const Dfa& body);

  Rules rules_;
  std::map<Dfa, int> interned_;
};

}  // namespace sluice::text::grammar

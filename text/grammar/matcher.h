#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "base/types.h"

namespace sluice::text::grammar {

struct Grammar;  // from a Compiler; any number of matchers may share one

// One output's place in a grammar. It knows no stop tokens: the caller allows those wherever the
// output is complete. For one thread at a time; nothing throws.
class Matcher {
 public:
  explicit Matcher(std::shared_ptr<const Grammar> grammar);
  Matcher(Matcher&&) noexcept;
  Matcher& operator=(Matcher&&) noexcept;
  ~Matcher();

  // Sets bit t % 32 of word t / 32 for each token t that may come next, and clears the rest. `mask`
  // may be longer or shorter than the tokenizer's vocabulary.
  void fill_mask(std::span<std::uint32_t> mask);

  // Moves past a token, or past ordinary text as if it were one token. If that may not come next,
  // returns false and stays where it is.
  bool accept(TokenId token);
  bool accept(std::string_view text);

  // Takes back the last `count` that were accepted.
  void roll_back(int count);

  // Whether the output may end here.
  bool complete() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace sluice::text::grammar

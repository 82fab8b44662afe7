#pragma once

#include <cstddef>
#include <memory>

#include "text/grammar/description.h"
#include "text/grammar/matcher.h"
#include "text/tokenizer/tokenizer.h"

namespace sluice::text::grammar {

struct CompilerOptions {
  // Whether the model chooses JSON's whitespace, within bounds. If not, it is ", " and ": ".
  bool any_whitespace = true;
  std::size_t cache_bytes = std::size_t{256} << 20U;
};

// Compiles descriptions for one vocabulary, and remembers the most recently used. Thread-safe.
class Compiler {
 public:
  // Cheap: the vocabulary is indexed on first use.
  explicit Compiler(Tokenizer tokenizer, CompilerOptions options = {});
  ~Compiler();

  // Does now what the first compile() and the first masks would otherwise wait for.
  void warm_up();

  // Blocks for a bounded time, since the work is metered. Callers with equal descriptions share one
  // compilation, at most two run at once, and a cache hit waits for none.
  // Throws RequestError, with the field of the Source at fault.
  std::shared_ptr<const Grammar> compile(const Description& description);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace sluice::text::grammar

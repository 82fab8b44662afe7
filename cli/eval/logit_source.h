#pragma once

#include <span>

namespace sluice::cli::eval {

// The logits that score a Corpus: from a model, or from a file that holds a model's.
class LogitSource {
 public:
  virtual ~LogitSource() = default;

  virtual int vocab_size() const = 0;
  virtual void start(int chunk) = 0;
  // Fills `logits` with the chunk's next rows.
  virtual void read(std::span<float> logits) = 0;
};

}  // namespace sluice::cli::eval

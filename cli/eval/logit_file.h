// A model's logits for a corpus, kept so that many others can be compared with it. A file holds a
// header, the corpus's tokens, and then every scoring row as f32, so it stands in bit for bit.
#pragma once

#include <filesystem>
#include <fstream>
#include <memory>
#include <span>

#include "cli/eval/corpus.h"
#include "cli/eval/logit_source.h"

namespace sluice::cli::eval {

bool is_logit_file(const std::filesystem::path& path);

// Throws Error unless the file is whole, and was saved from a corpus that begins with this one.
std::unique_ptr<LogitSource> open_logit_file(const std::filesystem::path& path,
                                             const Corpus& corpus);

// Every failure is an Error that names the path.
class LogitWriter {
 public:
  // Replaces only another file of logits.
  LogitWriter(std::filesystem::path path, const Corpus& corpus, int vocab_size);

  void append(std::span<const float> logits) { write(std::as_bytes(logits)); }

 private:
  void write(std::span<const std::byte> bytes);

  std::filesystem::path path_;
  std::ofstream out_;
};

}  // namespace sluice::cli::eval

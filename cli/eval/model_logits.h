#pragma once

#include "cli/eval/corpus.h"
#include "cli/eval/logit_source.h"
#include "engine/load.h"
#include "engine/teacher_forcing.h"

namespace sluice::cli::eval {

class ModelLogits final : public LogitSource {
 public:
  // Loads the model. Throws Error if it cannot take the corpus, which must outlive it.
  ModelLogits(const engine::EngineOptions& options, const Corpus& corpus);

  const engine::LoadedModel& loaded() const { return loaded_; }

  int vocab_size() const override { return loaded_.model.vocab_size(); }
  void start(int chunk) override;
  void read(std::span<float> logits) override { forcing_.read(logits); }

 private:
  const Corpus& corpus_;
  engine::LoadedModel loaded_;
  engine::TeacherForcing forcing_;
};

}  // namespace sluice::cli::eval

#include "cli/eval/model_logits.h"

#include <algorithm>

#include "base/error.h"

namespace sluice::cli::eval {
namespace {

engine::LoadedModel load_for(const Corpus& corpus, const engine::EngineOptions& options) {
  engine::LoadedModel loaded = engine::load_model(options);
  if (!loaded.model.has_head) {
    throw Error("{}: has no output head, so it gives only embeddings", options.model_dir.string());
  }
  if (corpus.context > loaded.model.context_length) {
    throw Error("--context is {}, but {} allows at most {}", corpus.context,
                options.model_dir.string(), loaded.model.context_length);
  }
  if (const TokenId token = std::ranges::max(corpus.tokens); token >= loaded.model.vocab_size()) {
    throw Error("the tokenizer gives the id {}, but {} has a vocabulary of {}", token,
                options.model_dir.string(), loaded.model.vocab_size());
  }
  return loaded;
}

}  // namespace

ModelLogits::ModelLogits(const engine::EngineOptions& options, const Corpus& corpus)
    : corpus_(corpus),
      loaded_(load_for(corpus, options)),
      forcing_(loaded_.model, *loaded_.device, corpus.context, options.max_num_batched_tokens) {}

void ModelLogits::start(int chunk) {
  forcing_.start(corpus_.chunk(chunk).first(corpus_.context - 1), corpus_.first_scoring());
}

}  // namespace sluice::cli::eval

#include "server/text_model.h"

namespace sluice::server {

TextModel load_text_model(const TextModelOptions& options) {
  TextModel model{
      .tokenizer = text::Tokenizer::load(options.model_dir / "tokenizer.json"),
      .chat_template = ChatTemplate::load(options.model_dir, options.chat_template),
      .generation = load_generation_config(options.model_dir, options.model_sampling_defaults),
  };
  if (const auto eos = model.tokenizer.find(model.chat_template.eos_token())) {
    model.generation.eos_tokens.push_back(*eos);
  }
  return model;
}

}  // namespace sluice::server

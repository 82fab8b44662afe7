#include "server/text_model.h"

#include <algorithm>

namespace sluice::server {

TextModel load_text_model(const TextModelOptions& options) {
  TextModel model{
      .tokenizer = text::Tokenizer::load(options.model_dir / "tokenizer.json"),
      .chat_template = ChatTemplate::load(options.model_dir, options.chat_template),
      .generation = load_generation_config(options.model_dir, options.model_sampling_defaults),
  };
  std::vector<TokenId>& ends = model.generation.eos_tokens;
  if (const auto eos = model.tokenizer.find(model.chat_template.eos_token())) ends.push_back(*eos);
  std::ranges::sort(ends);
  ends.erase(std::ranges::unique(ends).begin(), ends.end());
  return model;
}

}  // namespace sluice::server

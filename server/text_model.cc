#include "server/text_model.h"

#include <algorithm>

#include "base/model_source.h"

namespace sluice::server {
namespace {

text::Tokenizer load_tokenizer(const std::filesystem::path& folder) {
  return text::Tokenizer::load(folder / "tokenizer.json");
}

text::Tokenizer load_tokenizer(const Gguf& file) { return text::Tokenizer::load(file); }

}  // namespace

TextModel load_text_model(const TextModelOptions& options) {
  const auto read_generation = [&](const auto& source) {
    return load_generation_config(source, options.model_sampling_defaults);
  };
  const auto read_all = [&](const auto& source) {
    return TextModel{.tokenizer = load_tokenizer(source),
                     .chat_template = ChatTemplate::load(source, options.chat_template),
                     .generation = read_generation(source)};
  };
  TextModel model =
      std::visit(read_all, open_model_source(options.tokenizer.value_or(options.model_dir)));
  model.chat_template.set_default_kwargs(options.chat_template_kwargs);
  model.chat_template.set_parsers(options.tool_call_parser, options.reasoning_parser);
  model.embedding = load_embedding_model(options.model_dir, options.embedding);
  std::vector<TokenId>& ends = model.generation.eos_tokens;
  if (options.tokenizer) {
    const GenerationConfig own = std::visit(read_generation, open_model_source(options.model_dir));
    model.generation.defaults = own.defaults;
    ends.insert(ends.end(), own.eos_tokens.begin(), own.eos_tokens.end());
  }
  if (const auto eos = model.tokenizer.find(model.chat_template.eos_token())) ends.push_back(*eos);
  std::ranges::sort(ends);
  ends.erase(std::ranges::unique(ends).begin(), ends.end());
  return model;
}

}  // namespace sluice::server

// Everything in a model but the weights. It needs no engine, so the two can load at once.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "server/chat/chat_template.h"
#include "server/embedding_model.h"
#include "server/generation_config.h"
#include "text/tokenizer/tokenizer.h"

namespace sluice::server {

struct TextModelOptions {
  std::filesystem::path model_dir;  // or a GGUF file
  // --tokenizer: another model, which gives the tokenizer, the template and more end tokens.
  std::optional<std::filesystem::path> tokenizer;
  std::string chat_template;         // --chat-template: a file, a template's text, or empty
  std::string chat_template_kwargs;  // --default-chat-template-kwargs
  std::string tool_call_parser;      // empty for what the template shows
  std::string reasoning_parser;      // likewise
  // False is --generation-config vllm: only the end tokens are taken from the model.
  bool model_sampling_defaults = true;
  EmbeddingOptions embedding;
};

struct TextModel {
  text::Tokenizer tokenizer;
  ChatTemplate chat_template;
  GenerationConfig generation;
  EmbeddingModel embedding;
};

// Throws Error, naming the file at fault.
TextModel load_text_model(const TextModelOptions& options);

}  // namespace sluice::server

#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "server/chat/conversation.h"
#include "server/chat/reply_syntax.h"
#include "text/span.h"

namespace sluice {
class Gguf;
}

namespace sluice::server {

struct TemplateFiles;

// The spellings of a model's special tokens by variable name: "bos_token", "eos_token", ...
using SpecialTokens = std::map<std::string, std::string, std::less<>>;

// Tokenize `text` without adding special tokens: the template writes its own.
struct ChatPrompt {
  std::string text;
  // Bytes of `text` that must not become special tokens. Sorted, disjoint and not empty.
  std::vector<text::Span> client_spans;
  ReplySyntax reply;
};

// Turns conversations into prompts for one model. Cheap to copy; safe from several threads.
class ChatTemplate {
 public:
  // No template: render() refuses every request.
  ChatTemplate() = default;

  // Throws an Error that begins with `origin` if `source` does not parse.
  explicit ChatTemplate(std::string source, SpecialTokens special_tokens = {},
                        const std::string& origin = "chat template");

  // Reads a model, which need not hold a template. `replacement` is --chat-template: a
  // file's path, a template's text, or empty. Throws an Error that names the file at fault.
  static ChatTemplate load(const std::filesystem::path& folder,
                           const std::string& replacement = {});
  static ChatTemplate load(const Gguf& file, const std::string& replacement = {});

  // Variables for the requests that leave them out or null: a JSON object, or empty for none.
  // Throws an Error that names --default-chat-template-kwargs.
  void set_default_kwargs(std::string json);

  // Overrides the formats that were recognized from the template. Each is one of vLLM's names, or
  // empty. Throws an Error that names --tool-call-parser or --reasoning-parser.
  void set_parsers(std::string tool_call_parser, std::string reasoning_parser);

  // Throws only RequestError, with Fault::kInvalid.
  ChatPrompt render(const Conversation& conversation) const;

  bool empty() const { return plain_ == nullptr; }

  // Each is empty if the model has none.
  const std::string& source() const { return source_; }
  std::string bos_token() const { return special_token("bos_token"); }
  std::string eos_token() const { return special_token("eos_token"); }
  std::string pad_token() const { return special_token("pad_token"); }

 private:
  struct Compiled;

  static ChatTemplate from_files(const TemplateFiles& files);
  std::string special_token(std::string_view name) const;

  std::string source_;
  SpecialTokens special_tokens_;
  std::string default_kwargs_;
  std::string tool_call_parser_;
  std::string reasoning_parser_;
  std::shared_ptr<const Compiled> plain_;
  std::shared_ptr<const Compiled> with_tools_;  // a model's "tool_use" template, if it has one
};

}  // namespace sluice::server

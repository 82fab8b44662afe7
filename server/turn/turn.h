// What the Responses API and Anthropic's have in common: a conversation goes in, with tools of
// their own form, and one assistant turn comes out.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "server/generation.h"
#include "server/http/message.h"
#include "server/json/reader.h"
#include "server/request.h"

namespace sluice::server {

class Pipeline;

// Any kind of tool, in the one form that chat templates know.
struct Function {
  std::string name;
  std::string description;
  std::string parameters;  // a schema as JSON text, or empty
  bool strict = false;
};

// Of a tool that has "name", "description", "strict", and a schema under `schema_key`.
Function parse_function(const json::Value& tool, std::string_view schema_key);

// One request, while a protocol translates it.
class Turn {
 public:
  // Reads the fields that are spelled as in a chat request, which vLLM's extra ones all are.
  explicit Turn(const json::Value& body);

  GenerationRequest request;  // but for its prompt
  Conversation conversation;  // but for its tools
  bool stream = false;

  // `tool` is where the client declared the function, with its schema under `schema_key`.
  void offer(Function function, const json::Value& tool, std::string_view schema_key);

  // Errors about the field `ours` will call it `theirs`.
  void rename(std::string ours, std::string theirs);

  // The last message if it is the assistant's, or else a new one.
  Message& assistant_message();

  // Either may be called, once.
  std::unique_ptr<Generation> start(Pipeline& pipeline, const http::Request& origin);
  std::size_t count_tokens(const Pipeline& pipeline);

 private:
  Prompt take_prompt();
  RequestError in_clients_words(const RequestError& error) const;

  std::vector<Function> functions_;
  std::vector<std::pair<std::string, std::string>> names_;  // the first that fits is used
};

// Throws unless `list` is an array of 1 to kMaxMessages entries.
void check_message_list(const json::Value& list, std::string_view expected);

// For a value of "type" that cannot be served.
[[noreturn]] void refuse_kind(const json::Value& holder, std::string_view advice);

}  // namespace sluice::server

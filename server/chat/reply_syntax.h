#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "server/chat/conversation.h"
#include "server/chat/formats.h"

namespace sluice::server {

class ToolSet;

// What the reply to one prompt may hold, and how it is spelled. The default is plain text.
struct ReplySyntax {
  // Where the prompt leaves off.
  enum class Start : std::uint8_t {
    kUndecided,  // the model may open its reasoning, or answer at once
    kReasoning,
    kAnswer,
    kMidAnswer,  // the client began the answer
  };

  const ReasoningFormat* reasoning = nullptr;  // null if the model does not reason
  Start start = Start::kAnswer;
  std::string answer_so_far;  // what a grammar must pass over before the first token

  const ToolFormat* calls = nullptr;  // null, as `tools` is, if the request has no tools
  std::shared_ptr<const ToolSet> tools;
  ToolChoice choice;

  // For the caller to set if the answer has an OutputFormat: no marker is looked for inside it.
  bool formatted = false;

  // Sets `start` and `answer_so_far`. `prefill` is the assistant's message, if the prompt ends in
  // one.
  void start_after(std::string_view prompt, std::optional<std::string_view> prefill);

  bool may_call() const { return calls != nullptr && choice.mode != ToolChoice::Mode::kNone; }
  bool must_call() const { return may_call() && choice.mode != ToolChoice::Mode::kAuto; }

  // Whether a ReplyParser would only pass the text through.
  bool is_plain() const { return reasoning == nullptr && !may_call(); }

  // Whether the parser must see this special token, even if the client wants them skipped.
  bool needs_token(std::string_view spelling) const;
};

}  // namespace sluice::server

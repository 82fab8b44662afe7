#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "server/chat/reply_syntax.h"
#include "server/reply.h"

namespace sluice::server {

// Splits one choice's text into reasoning, answer and tool calls as it arrives, in linear time.
// The result does not depend on how the text is cut into pieces. No text makes it throw.
class ReplyParser {
 public:
  // The ids of the calls follow from `id_seed`, so give each choice a random one.
  ReplyParser(const ReplySyntax& syntax, std::uint64_t id_seed);
  ReplyParser(ReplyParser&&) noexcept;
  ReplyParser& operator=(ReplyParser&&) noexcept;
  ~ReplyParser();

  // Both append to the delta's reasoning, text and tool_calls. Whole characters in, whole ones out.
  void push(std::string_view text, Delta& delta);
  void finish(Delta& delta);  // releases all that was held back

  bool in_reasoning() const;

  // Whether there are calls, and the last one's arguments are whole.
  bool made_calls() const;

 private:
  class Machine;
  std::unique_ptr<Machine> machine_;
};

}  // namespace sluice::server

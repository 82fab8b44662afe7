#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/http/generated_reply.h"

namespace sluice::server {

// What Anthropic calls a content block, and the Responses API an output item.
struct Block {
  enum class Kind : std::uint8_t { kReasoning, kText, kToolCall };

  Kind kind = Kind::kText;
  std::string call_id;
  std::string tool;
  std::string content;  // of a call, its arguments
};

// For protocols whose reply is one list of blocks, of which only the last is ever open.
class BlockLayout : public http::ReplyLayout {
 public:
  void add(const Delta& delta, std::string& events) final;
  std::string whole(std::span<const Delta> choices) final;

 protected:
  // Each is about the last block. It begins empty, and by block_grows() it has `piece` at its end.
  virtual void block_begins(std::string& events) = 0;
  virtual void block_grows(std::string_view piece, std::string& events) = 0;
  virtual void block_ends(std::string& events) = 0;

  // The unstreamed reply, once every block has ended.
  virtual std::string body() const = 0;

  const std::vector<Block>& blocks() const { return blocks_; }
  std::size_t last_index() const { return blocks_.size() - 1; }

  // Empty until the choice finishes, which is known before its last block ends.
  const std::optional<FinishReason>& finish_reason() const { return finish_reason_; }
  const StopReason& stop_reason() const { return stop_reason_; }

 private:
  bool is_in(Block::Kind kind) const { return is_open_ && blocks_.back().kind == kind; }
  void begin(Block block, std::string& events);
  void grow(std::string_view piece, std::string& events);
  void end(std::string& events);
  void release_prose(std::string& events);

  std::vector<Block> blocks_;
  bool is_open_ = false;
  // A delta does not say whether its prose came before or after the rest of an open call, so prose
  // waits here until that call is known to be over.
  std::string held_reasoning_;
  std::string held_text_;
  std::optional<FinishReason> finish_reason_;
  StopReason stop_reason_;
};

}  // namespace sluice::server

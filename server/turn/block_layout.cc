#include "server/turn/block_layout.h"

#include <utility>

namespace sluice::server {

using enum Block::Kind;

void BlockLayout::add(const Delta& delta, std::string& events) {
  held_reasoning_ += delta.reasoning;
  held_text_ += delta.text;
  for (const ToolCallDelta& call : delta.tool_calls) {
    if (!call.id.empty()) {
      release_prose(events);
      begin({.kind = kToolCall, .call_id = call.id, .tool = call.name}, events);
    }
    grow(call.arguments, events);
  }
  if (!is_in(kToolCall) || delta.finish_reason) release_prose(events);
  if (!delta.finish_reason) return;
  finish_reason_ = delta.finish_reason;
  stop_reason_ = delta.stop_reason;
  end(events);
}

std::string BlockLayout::whole(std::span<const Delta> choices) {
  std::string unsent;
  add(choices.front(), unsent);
  return body();
}

void BlockLayout::begin(Block block, std::string& events) {
  end(events);
  blocks_.push_back(std::move(block));
  is_open_ = true;
  block_begins(events);
}

void BlockLayout::grow(std::string_view piece, std::string& events) {
  if (piece.empty()) return;
  SLUICE_CHECK(is_open_);
  blocks_.back().content += piece;
  block_grows(piece, events);
}

void BlockLayout::end(std::string& events) {
  if (std::exchange(is_open_, false)) block_ends(events);
}

void BlockLayout::release_prose(std::string& events) {
  const auto release = [&](Block::Kind kind, std::string& held) {
    if (held.empty()) return;
    if (!is_in(kind)) begin({.kind = kind}, events);
    grow(held, events);
    held.clear();
  };
  release(kReasoning, held_reasoning_);
  release(kText, held_text_);
}

}  // namespace sluice::server

#include "server/chat/call_reader.h"

#include <fmt/core.h>

#include "server/chat/strings.h"
#include "server/chat/tool_set.h"

namespace sluice::server {

using Body = ToolFormat::Body;

CallReader::CallReader(const ReplySyntax& syntax, std::uint64_t id_seed)
    : syntax_(syntax),
      format_(*syntax.calls),
      closers_{trim(format_.arguments_close), trim(format_.call_close), trim(format_.close)},
      markers_(format_.markers()),
      ids_(id_seed) {}

void CallReader::enter(std::string_view name) {
  envelope_may_follow_ = format_.bare;
  begin_call(name.empty() ? State::kBetween : State::kAfterName);
  name_ = name;
}

bool CallReader::read(Lookahead& input, Delta& delta) {
  const std::size_t start = input.position();
  const bool between = state_ == State::kBetween;
  const bool goes_on = step(input, delta);
  const std::string_view text = input.since(start);
  // Whitespace after the calls is theirs only if more of their markup follows.
  if (claimed_ && !(between && trim(text).empty())) {
    unclaimed_.clear();
  } else {
    unclaimed_ += text;
  }
  return goes_on;
}

bool CallReader::step(Lookahead& input, Delta& delta) {
  switch (state_) {
    case State::kBetween: return read_between(input);
    case State::kName: return read_name(input);
    case State::kAfterName: read_after_name(input, delta); break;
    case State::kArguments: read_arguments(input, delta); break;
    case State::kMember: return read_member(input, delta);
    case State::kKey: return read_key(input);
    case State::kColon: read_colon(input, delta); break;
    case State::kValue: return read_value(input);
  }
  return true;
}

// Takes the markers in any order, since models drop and repeat them.
bool CallReader::read_between(Lookahead& input) {
  const bool enveloped = format_.body == Body::kEnvelope;
  if (!input.take_bytes_in(kSpaces).empty()) return true;
  if (input.accept(trim(format_.open))) {
    envelope_may_follow_ = enveloped;
    begin_call(State::kBetween);
  } else if (input.accept(trim(format_.call_open))) {
    envelope_may_follow_ = enveloped;
    begin_call(enveloped || !format_.name_open.empty() ? State::kBetween : State::kName);
  } else if (input.accept(trim(format_.name_open))) {
    begin_call(State::kName);
  } else if (input.accept_any(closers_) ||
             (envelope_may_follow_ && format_.listed && input.accept("]"))) {
    envelope_may_follow_ = false;
  } else if (!envelope_may_follow_) {
    return false;
  } else if (input.accept("{")) {
    begin_call(State::kMember);
  } else {
    return input.accept(trim(format_.separator)) || (format_.listed && input.accept("["));
  }
  return true;
}

bool CallReader::read_name(Lookahead& input) {
  name_ += input.take_bytes_not_in("\n<>[{\"");
  if (input.empty()) return true;
  name_.resize(trim_right(name_).size());
  if (format_.numbered) name_.resize(std::min(name_.rfind(':'), name_.size()));
  state_ = State::kAfterName;
  return is_tool_name(name_);
}

void CallReader::read_after_name(Lookahead& input, Delta& delta) {
  if (format_.body == Body::kTags || input.at("{")) {
    begin_arguments(delta);
  } else if (input.at(trim(format_.call_close))) {
    announce(delta);
    add_arguments("{}", delta);
    state_ = State::kBetween;
  } else {
    input.take(1);
  }
}

void CallReader::read_arguments(Lookahead& input, Delta& delta) {
  std::string json;
  const bool ended = arguments_->read(input, json);
  add_arguments(json, delta);
  if (ended) state_ = format_.body == Body::kEnvelope ? State::kMember : State::kBetween;
}

bool CallReader::read_member(Lookahead& input, Delta& delta) {
  if (!input.take_bytes_in(" \t\r\n,").empty()) return true;
  if (input.at("\"")) {
    key_.clear();
    copier_ = {};
    state_ = State::kKey;
    return true;
  }
  state_ = State::kBetween;
  const bool closed = input.accept("}");
  if (claimed_) return true;
  if (!closed || name_.empty() || (format_.bare && !held_arguments_)) return false;
  announce(delta);
  add_arguments(held_arguments_.value_or("{}"), delta);
  return true;
}

bool CallReader::read_key(Lookahead& input) {
  if (!copier_.read(input, key_)) return true;
  state_ = State::kColon;
  // With no marker before it, an object is an answer unless it has only the keys of a call.
  return claimed_ || !format_.bare || at_arguments_key() || key_ == R"("name")" ||
         key_ == R"("type")";
}

void CallReader::read_colon(Lookahead& input, Delta& delta) {
  if (!input.take_bytes_in(" \t\r\n:").empty()) return;
  if (at_arguments_key() && !claimed_ && !name_.empty() && input.at("{")) {
    begin_arguments(delta);
    return;
  }
  value_.clear();
  copier_ = {};
  state_ = State::kValue;
}

bool CallReader::read_value(Lookahead& input) {
  if (!copier_.read(input, value_)) return true;
  state_ = State::kMember;
  if (claimed_) return true;
  if (at_arguments_key()) {
    const std::string text = unquoted(value_).value_or(value_);
    held_arguments_ = trim(text).empty() || trim(text) == "null" ? "{}" : text;
  } else if (key_ == R"("name")") {
    name_ = unquoted(value_).value_or("");
    return format_.bare ? syntax_.tools->find(name_) != nullptr : is_tool_name(name_);
  }
  return true;
}

void CallReader::begin_call(State next) {
  state_ = next;
  claimed_ = false;
  name_.clear();
  held_arguments_.reset();
}

void CallReader::announce(Delta& delta) {
  claimed_ = true;
  const int index = count_++;
  if (dropping()) return;
  const std::uint64_t high = ids_();
  delta.tool_calls.push_back({.index = index,
                              .id = fmt::format("call_{:016x}{:08x}", high, ids_() >> 32U),
                              .name = name_});
}

void CallReader::begin_arguments(Delta& delta) {
  announce(delta);
  arguments_ = make_arguments_reader(format_, syntax_.tools->find(name_));
  state_ = State::kArguments;
}

void CallReader::add_arguments(std::string_view json, Delta& delta) const {
  if (json.empty() || dropping()) return;
  std::vector<ToolCallDelta>& calls = delta.tool_calls;
  if (calls.empty() || calls.back().index != count_ - 1) calls.push_back({.index = count_ - 1});
  calls.back().arguments += json;
}

bool CallReader::at_arguments_key() const {
  return key_ == R"("arguments")" || key_ == R"("parameters")";
}

}  // namespace sluice::server

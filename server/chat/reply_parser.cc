#include "server/chat/reply_parser.h"

#include <array>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "server/chat/call_reader.h"
#include "server/chat/lookahead.h"
#include "server/chat/strings.h"
#include "server/chat/tool_set.h"

namespace sluice::server {
namespace {

constexpr ReasoningFormat kNoReasoning{};
constexpr std::string_view kRecipient = "to=";
constexpr std::array kHeaderMarkers{harmony::kStart, harmony::kChannel, kRecipient,
                                    harmony::kMessage};

// Keeps the whitespace that pads a marker out of the text beside it.
class Padding {
 public:
  // Holds back any of the `padding` bytes that end the text so far.
  void write(std::string_view piece, std::string_view padding, std::string& out) {
    if (after_marker_) piece = trim_left(piece, "\n");
    if (piece.empty()) return;
    after_marker_ = false;
    const std::string_view solid = trim_right(piece, padding);
    if (!solid.empty()) {
      flush(out);
      out += solid;
    }
    held_ += piece.substr(solid.size());
  }

  void flush(std::string& out) { out += std::exchange(held_, {}); }
  void drop() { held_.clear(); }

  void pass_marker() {
    drop();
    after_marker_ = true;
  }

 private:
  std::string held_;
  bool after_marker_ = false;
};

}  // namespace

// Each step reads something or changes the state, and no byte is read twice.
class ReplyParser::Machine {
 public:
  Machine(const ReplySyntax& syntax, std::uint64_t id_seed)
      : syntax_(syntax),
        reasoning_(syntax.reasoning != nullptr ? *syntax.reasoning : kNoReasoning),
        verbatim_(syntax.formatted && !syntax.must_call()) {
    if (syntax_.may_call()) {
      calls_.emplace(syntax_, id_seed);
      triggers_ = syntax_.calls->triggers();
    }
    opening_markers_ = triggers_;
    opening_markers_.insert(opening_markers_.end(), {reasoning_.open, reasoning_.answer_open});
    if (!verbatim_) text_ends_ = triggers_;
    if (!verbatim_ && reasoning_.channels) text_ends_.push_back(harmony::kEnd);
    start();
  }

  void push(std::string_view text, Delta& delta) {
    input_.append(text);
    while (!input_.empty()) step(delta);
  }

  void finish(Delta& delta) {
    // All that can be hidden after a call is a marker that was cut short.
    if (state_ == State::kCalls && calls_->after_call()) return;
    input_.end();
    push({}, delta);
    if (state_ == State::kCalls) leave_calls(delta);
    padding_.flush(in_reasoning() ? delta.reasoning : delta.text);
  }

  bool in_reasoning() const { return state_ == State::kReasoning; }
  bool made_calls() const { return calls_ && calls_->count() > 0 && !calls_->in_arguments(); }

 private:
  enum class State : std::uint8_t { kOpening, kHeader, kReasoning, kAnswerOpening, kText, kCalls };

  void start() {
    using enum ReplySyntax::Start;
    if (syntax_.start == kUndecided) {
      enter(reasoning_.channels ? State::kHeader : State::kOpening);
    } else if (syntax_.start == kReasoning) {
      pass_marker(State::kReasoning);
    } else if (syntax_.start == kMidAnswer && !syntax_.must_call()) {
      enter(State::kText);
    } else if (syntax_.start == kAnswer && syntax_.reasoning != nullptr && !verbatim_) {
      pass_marker(State::kAnswerOpening);
    } else {
      enter(State::kAnswerOpening);
    }
  }

  void enter(State state) {
    state_ = state;
    switch (state) {
      case State::kOpening:
      case State::kAnswerOpening: input_.watch(opening_markers_); break;
      case State::kHeader: input_.watch(kHeaderMarkers); break;
      case State::kReasoning: input_.watch({&reasoning_.close, 1}); break;
      case State::kText: input_.watch(text_ends_); break;
      case State::kCalls: input_.watch(calls_->markers()); break;
    }
  }

  void pass_marker(State next) {
    padding_.pass_marker();
    enter(next);
  }

  void step(Delta& delta) {
    switch (state_) {
      case State::kOpening: read_opening(delta); break;
      case State::kHeader: read_header(delta); break;
      case State::kReasoning: read_reasoning(delta); break;
      case State::kAnswerOpening: read_answer_opening(delta); break;
      case State::kText: read_text(delta); break;
      case State::kCalls:
        if (!calls_->read(input_, delta)) leave_calls(delta);
        break;
    }
  }

  bool hold_spaces(Delta& delta) {
    const std::string_view spaces = input_.take_bytes_in(kSpaces);
    padding_.write(spaces, kSpaces, delta.text);
    return !spaces.empty();
  }

  void read_opening(Delta& delta) {
    if (hold_spaces(delta)) return;
    if (input_.accept(reasoning_.open)) {
      pass_marker(State::kReasoning);
    } else {
      enter(State::kAnswerOpening);
    }
  }

  void read_header(Delta& delta) {
    if (header_.empty()) {
      if (hold_spaces(delta)) return;
      if (!input_.at_any(kHeaderMarkers)) {
        enter(State::kAnswerOpening);
        return;
      }
      padding_.drop();
    }
    header_ += input_.take_until({&harmony::kMessage, 1});
    if (input_.accept(harmony::kMessage)) follow_header(std::exchange(header_, {}));
  }

  void follow_header(std::string_view header) {
    constexpr std::string_view kFunctions = "to=functions.";
    const std::size_t recipient = header.find(kFunctions);
    if (recipient != std::string_view::npos && calls_ && syntax_.calls->channels) {
      std::string_view name = header.substr(recipient + kFunctions.size());
      name = name.substr(0, name.find_first_of(" <"));
      if (is_tool_name(name)) {
        enter_calls(name);
        return;
      }
    }
    // What is addressed to a tool that is not there is no more for the user than the analysis is.
    enter(has(header, "analysis") || has(header, kRecipient) ? State::kReasoning : State::kText);
  }

  void read_reasoning(Delta& delta) {
    padding_.write(input_.take_until({&reasoning_.close, 1}), "\n", delta.reasoning);
    if (!input_.accept(reasoning_.close)) return;
    if (reasoning_.channels) {
      padding_ = {};
      enter(State::kHeader);
    } else {
      pass_marker(State::kAnswerOpening);
    }
  }

  void read_answer_opening(Delta& delta) {
    if (hold_spaces(delta)) return;
    if (!verbatim_ && input_.accept(reasoning_.answer_open)) {
      text_ends_.push_back(reasoning_.answer_close);
      pass_marker(State::kText);
    } else if (input_.at_any(triggers_) || (calls_ && syntax_.calls->bare && input_.at("{"))) {
      enter_calls();
    } else {
      enter(State::kText);
    }
  }

  void read_text(Delta& delta) {
    write_text(input_.take_until(text_ends_), delta);
    if (input_.empty()) return;
    if (input_.at_any(triggers_)) {
      enter_calls();
      return;
    }
    input_.accept_any(text_ends_);
    padding_.drop();
    if (reasoning_.channels) enter(State::kHeader);
  }

  void write_text(std::string_view text, Delta& delta) {
    padding_.write(text, verbatim_ || triggers_.empty() ? "" : kSpaces, delta.text);
  }

  void enter_calls(std::string_view name = {}) {
    calls_before_ = calls_->count();
    calls_->enter(name);
    enter(State::kCalls);
  }

  void leave_calls(Delta& delta) {
    if (calls_->count() > calls_before_) padding_.drop();
    write_text(calls_->leave(), delta);
    enter(reasoning_.channels ? State::kHeader : State::kText);
  }

  const ReplySyntax syntax_;
  const ReasoningFormat& reasoning_;
  const bool verbatim_;  // whether the answer, once begun, is the whole rest of the reply
  std::vector<std::string_view> triggers_;
  std::vector<std::string_view> opening_markers_;
  std::vector<std::string_view> text_ends_;

  Lookahead input_;
  State state_ = State::kText;
  Padding padding_;
  std::string header_;
  std::optional<CallReader> calls_;
  int calls_before_ = 0;  // this stretch of them
};

ReplyParser::ReplyParser(const ReplySyntax& syntax, std::uint64_t id_seed)
    : machine_(std::make_unique<Machine>(syntax, id_seed)) {}

ReplyParser::ReplyParser(ReplyParser&&) noexcept = default;
ReplyParser& ReplyParser::operator=(ReplyParser&&) noexcept = default;
ReplyParser::~ReplyParser() = default;

void ReplyParser::push(std::string_view text, Delta& delta) { machine_->push(text, delta); }
void ReplyParser::finish(Delta& delta) { machine_->finish(delta); }
bool ReplyParser::in_reasoning() const { return machine_->in_reasoning(); }
bool ReplyParser::made_calls() const { return machine_->made_calls(); }

}  // namespace sluice::server

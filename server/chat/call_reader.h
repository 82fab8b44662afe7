#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "server/chat/arguments_reader.h"
#include "server/chat/lookahead.h"
#include "server/chat/reply_syntax.h"
#include "server/reply.h"

namespace sluice::server {

// Reads the stretches of one reply that hold tool calls. A call is announced when its arguments
// begin. Until then it may prove to be none, and its text is kept to be given back.
class CallReader {
 public:
  // `syntax` must have tools, and outlive the reader.
  CallReader(const ReplySyntax& syntax, std::uint64_t id_seed);

  // What the input must watch while this reads.
  Lookahead::Markers markers() const { return markers_; }

  // Starts a stretch: at a trigger or a bare call, or else after the name of a call.
  void enter(std::string_view name = {});

  // Reads some of `input`, which is not empty. Returns whether the stretch goes on.
  bool read(Lookahead& input, Delta& delta);

  // Ends a stretch, and returns the text that was no call.
  std::string leave() { return std::exchange(unclaimed_, {}); }

  int count() const { return count_; }
  bool in_arguments() const { return state_ == State::kArguments && !dropping(); }
  bool after_call() const { return claimed_ && state_ != State::kArguments; }

 private:
  enum class State : std::uint8_t {
    kBetween,
    kName,
    kAfterName,
    kArguments,
    // Inside an envelope.
    kMember,
    kKey,
    kColon,
    kValue,
  };

  bool step(Lookahead& input, Delta& delta);
  bool read_between(Lookahead& input);
  bool read_name(Lookahead& input);
  void read_after_name(Lookahead& input, Delta& delta);
  void read_arguments(Lookahead& input, Delta& delta);
  bool read_member(Lookahead& input, Delta& delta);
  bool read_key(Lookahead& input);
  void read_colon(Lookahead& input, Delta& delta);
  bool read_value(Lookahead& input);

  void begin_call(State next);
  void announce(Delta& delta);
  void begin_arguments(Delta& delta);
  void add_arguments(std::string_view json, Delta& delta) const;
  bool at_arguments_key() const;
  bool dropping() const { return count_ > 1 && !syntax_.choice.parallel; }

  const ReplySyntax& syntax_;
  const ToolFormat& format_;
  std::array<std::string_view, 3> closers_;
  std::vector<std::string_view> markers_;
  std::mt19937_64 ids_;
  int count_ = 0;

  State state_ = State::kBetween;
  bool envelope_may_follow_ = false;
  bool claimed_ = false;  // whether what is being read belongs to a call that was announced
  std::string unclaimed_;

  std::string name_;
  std::unique_ptr<ArgumentsReader> arguments_;
  JsonCopier copier_;  // of an envelope's key or value
  std::string key_;
  std::string value_;
  std::optional<std::string> held_arguments_;  // those that came before the name, or as a string
};

}  // namespace sluice::server

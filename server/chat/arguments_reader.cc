#include "server/chat/arguments_reader.h"

#include <array>
#include <cstdint>
#include <utility>

#include "server/chat/strings.h"
#include "server/chat/tool_set.h"
#include "text/jinja/error.h"
#include "text/jinja/json.h"

namespace sluice::server {
namespace {

namespace jinja = text::jinja;

void append_escaped(std::string& json, std::string_view text) {
  constexpr std::string_view kEscaped = "\"\\\n\r\t";
  constexpr std::string_view kLetters = "\"\\nrt";
  for (const char byte : text) {
    if (const std::size_t i = kEscaped.find(byte); i != std::string_view::npos) {
      json += {'\\', kLetters[i]};
    } else if (static_cast<unsigned char>(byte) < ' ') {
      json += fmt::format("\\u{:04x}", static_cast<int>(byte));
    } else {
      json += byte;
    }
  }
}

void append_string(std::string& json, std::string_view text) {
  json += '"';
  append_escaped(json, text);
  json += '"';
}

// Undefined if it is malformed.
jinja::Value try_parse(std::string_view json) {
  // The JSON library would skip a byte order mark, and stop at a zero byte.
  if (json.starts_with('\xEF') || json.find('\0') != std::string_view::npos) return {};
  try {
    return jinja::parse_json(json, jinja::Origin::kTemplate);
  } catch (const jinja::TemplateError&) {
    return {};
  }
}

// Templates print these through Python, and their models learned them so.
std::string_view json_spelling(std::string_view word) {
  if (word == "True") return "true";
  if (word == "False") return "false";
  return word == "None" ? "null" : word;
}

// Appends text that has no quotes to say whether it is a string.
void append_untyped(std::string& json, std::string_view text, JsonTypes allowed) {
  const std::string_view spelling = json_spelling(trim(text));
  const jinja::Value value = try_parse(spelling);
  const bool string_allowed = (allowed & kStringType) != 0;
  if (value.is_undefined() ||
      (string_allowed && (value.is_string() || (type_of(value) & allowed) == 0))) {
    append_string(json, text);
  } else {
    json += spelling;
  }
}

// Strings stream. Any other value waits for its end, since it may turn out to be no JSON.
class TagReader final : public ArgumentsReader {
 public:
  TagReader(const ToolFormat& format, const Tool* tool)
      : tags_(format.tags),
        tool_(tool),
        ends_{trim(format.arguments_close), trim(format.call_close), trim(format.close)},
        key_ends_{trim(tags_.key_close), tags_.json_key_close},
        value_ends_{trim_right(tags_.value_close), trim(tags_.value_close)} {}

  bool read(Lookahead& input, std::string& json) override {
    switch (state_) {
      case State::kBetween: return read_between(input, json);
      case State::kKey: read_key(input, json); break;
      case State::kBeforeValue: skip_value_open(input); break;
      case State::kValue: read_value(input, json); break;
    }
    return false;
  }

 private:
  enum class State : std::uint8_t { kBetween, kKey, kBeforeValue, kValue };

  bool read_between(Lookahead& input, std::string& json) {
    if (input.at_any(ends_)) {
      json += first_ ? "{}" : "}";
      return true;
    }
    if (input.accept(tags_.key_open)) {
      state_ = State::kKey;
    } else {
      input.take(1);
    }
    return false;
  }

  void read_key(Lookahead& input, std::string& json) {
    held_ += input.take_until(key_ends_);
    if (input.empty()) return;
    if (!tags_.json_key_close.empty()) {
      types_ = input.at(tags_.json_key_close) ? kAnyType & ~kStringType : kStringType;
    } else {
      types_ = tool_ != nullptr ? tool_->argument_types(held_) : kAnyType;
    }
    input.accept_any(key_ends_);
    json += std::exchange(first_, false) ? "{" : ", ";
    append_string(json, std::exchange(held_, {}));
    json += types_ == kStringType ? ": \"" : ": ";
    state_ = State::kBeforeValue;
  }

  void skip_value_open(Lookahead& input) {
    if (!tags_.value_open.empty()) {
      if (!input.take_bytes_in(kSpaces).empty()) return;
      input.accept(tags_.value_open);
    } else if (tags_.key_close.ends_with('\n')) {
      input.accept("\n");
    }
    state_ = State::kValue;
  }

  void read_value(Lookahead& input, std::string& json) {
    const std::string_view text = input.take_until(value_ends_);
    if (types_ == kStringType) {
      append_escaped(json, text);
    } else {
      held_ += text;
    }
    if (input.empty()) return;
    input.accept_any(value_ends_);
    if (types_ == kStringType) {
      json += '"';
    } else {
      append_untyped(json, std::exchange(held_, {}), types_);
    }
    state_ = State::kBetween;
  }

  const ParameterTags& tags_;
  const Tool* tool_;
  std::array<std::string_view, 3> ends_;
  std::array<std::string_view, 2> key_ends_;
  std::array<std::string_view, 2> value_ends_;

  State state_ = State::kBetween;
  bool first_ = true;
  std::string held_;  // a key, or a value that need not be a string
  JsonTypes types_ = kAnyType;
};

class GemmaReader final : public ArgumentsReader {
 public:
  explicit GemmaReader(const ToolFormat& format) : call_close_(format.call_close) {}

  bool read(Lookahead& input, std::string& json) override {
    if (input.accept(kGemmaQuote)) {
      in_string_ = !in_string_;
      json += '"';
    } else if (in_string_) {
      append_escaped(json, input.take_until({&kGemmaQuote, 1}));
    } else if (input.at(call_close_)) {
      return true;
    } else if (const std::string_view byte = input.take(1); has("{}[],:", byte)) {
      return punctuate(byte.front(), json);
    } else {
      word_ += byte;
    }
    return false;
  }

 private:
  bool punctuate(char mark, std::string& json) {
    const std::string_view word = trim(word_);
    if (!word.empty() && mark == ':') {
      append_string(json, word);
    } else if (!word.empty()) {
      append_untyped(json, word, kAnyType & ~kStringType);
    }
    word_.clear();
    json += mark;
    if (mark == ',' || mark == ':') json += ' ';
    if (mark == '{' || mark == '[') ++depth_;
    return (mark == '}' || mark == ']') && --depth_ == 0;
  }

  std::string_view call_close_;
  std::string word_;  // a key, a number or the like
  std::size_t depth_ = 0;
  bool in_string_ = false;
};

}  // namespace

bool JsonCopier::read(Lookahead& input, std::string& json) {
  while (!input.empty()) {
    const char byte = input.rest().front();
    // The first two begin a marker, so the model gave up on its JSON. The rest follow a scalar.
    if (!in_string_ && has(depth_ > 0 ? "<`" : "<`,]}", {&byte, 1})) return true;
    input.take(1);
    if (in_string_) {
      copy_string_byte(byte, json);
      if (!in_string_ && depth_ == 0) return true;
      continue;
    }
    json += byte;
    in_string_ = byte == '"';
    if (byte == '{' || byte == '[') ++depth_;
    if ((byte == '}' || byte == ']') && --depth_ == 0) return true;
  }
  return false;
}

void JsonCopier::copy_string_byte(char byte, std::string& json) {
  if (std::exchange(escaped_, false)) {
    json += byte;
  } else if (byte == '"' || byte == '\\') {
    json += byte;
    escaped_ = byte == '\\';
    in_string_ = escaped_;
  } else {
    append_escaped(json, {&byte, 1});  // models often break a line inside a string
  }
}

std::unique_ptr<ArgumentsReader> make_arguments_reader(const ToolFormat& format, const Tool* tool) {
  switch (format.body) {
    case ToolFormat::Body::kTags: return std::make_unique<TagReader>(format, tool);
    case ToolFormat::Body::kGemma: return std::make_unique<GemmaReader>(format);
    default: return std::make_unique<JsonCopier>();
  }
}

std::optional<std::string> unquoted(std::string_view json) {
  const jinja::Value value = try_parse(json);
  return value.is_string() ? std::optional<std::string>(value.as_bytes()) : std::nullopt;
}

}  // namespace sluice::server

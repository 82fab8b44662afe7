#include "text/jinja/json.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <numeric>

#include "text/jinja/error.h"
#include "text/jinja/format.h"
#include "text/jinja/unicode.h"

namespace sluice::text::jinja {
namespace {

// Builds a Value from nlohmann's SAX events.
class JsonReader {
 public:
  explicit JsonReader(Origin origin) : origin_(origin), open_(1) {}

  Value result() const { return open_.front().front(); }

  bool null() { return add(Value::none()); }
  bool boolean(bool value) { return add(Value::boolean(value)); }
  bool number_integer(std::int64_t value) { return add(Value::integer(value)); }
  bool string(const std::string& value) { return add(Value::string(value, origin_)); }
  bool key(const std::string& value) { return string(value); }
  static bool binary(const nlohmann::json::binary_t& /*value*/) { return false; }
  bool start_array(std::size_t /*size*/) { return open(); }
  bool start_object(std::size_t /*size*/) { return open(); }
  bool end_array() { return add(Value::list(close())); }

  bool number_unsigned(std::uint64_t value) {
    if (std::in_range<std::int64_t>(value)) return add(Value::count(value));
    return number_float(static_cast<double>(value), std::to_string(value));
  }

  bool number_float(double value, const std::string& spelling) {
    const bool whole = spelling.find_first_of(".eE") == std::string::npos;
    return add(whole ? Value::big_integer(value, spelling) : Value::real(value));
  }

  bool end_object() {
    std::vector<Value> flat = close();
    Dict dict;
    for (std::size_t i = 0; i < flat.size(); i += 2) {
      dict.set(std::move(flat[i]), std::move(flat[i + 1]));
    }
    return add(Value::dict(std::move(dict)));
  }

  static bool parse_error(std::size_t position, const std::string& /*token*/,
                          const std::exception& /*error*/) {
    throw TemplateError("malformed JSON at byte {}", position);
  }

 private:
  static constexpr std::size_t kMaxDepth = 128;

  bool add(Value value) {
    require_room(open_.back().size(), sizeof(Value));
    open_.back().push_back(std::move(value));
    return true;
  }

  bool open() {
    if (open_.size() > kMaxDepth) throw TemplateError("JSON nests deeper than {}", kMaxDepth);
    open_.emplace_back();
    return true;
  }

  std::vector<Value> close() {
    std::vector<Value> values = std::move(open_.back());
    open_.pop_back();
    return values;
  }

  Origin origin_;
  std::vector<std::vector<Value>> open_;  // the contents so far of the root and each open bracket
};

std::optional<std::string> escape_json(std::uint32_t code, bool ensure_ascii) {
  switch (code) {
    case '"': return "\\\"";
    case '\\': return "\\\\";
    case '\b': return "\\b";
    case '\f': return "\\f";
    case '\n': return "\\n";
    case '\r': return "\\r";
    case '\t': return "\\t";
    default: break;
  }
  if (code >= ' ' && (code <= '~' || !ensure_ascii)) return std::nullopt;
  if (code < 0x10000) return fmt::format("\\u{:04x}", code);
  code -= 0x10000;
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + (code >> 10), 0xDC00 + (code & 0x3FF));
}

class JsonWriter {
 public:
  JsonWriter(Text& out, const JsonStyle& style) : out_(out), style_(style) {}

  void write(const Value& value) {
    const Nesting nesting;
    if (value.is_string()) {
      write_string(value.as_text());
    } else if (value.is_dict()) {
      write_dict(value.as_dict());
    } else if (value.is_list()) {
      const std::vector<Value>& items = value.as_list().items();
      write_members("[", items.size(), "]", [&](std::size_t i) { write(items[i]); });
    } else {
      write_scalar(value);
    }
  }

 private:
  void write_scalar(const Value& value) {
    if (value.is_none()) {
      out_.append("null");
    } else if (value.kind() == Value::Kind::kBool) {
      out_.append(value.truthy() ? "true" : "false");
    } else if (!value.is_number()) {
      value.fail_expecting("a value that JSON can hold");
    } else if (std::isnan(value.as_float())) {
      out_.append("NaN");
    } else if (std::isinf(value.as_float())) {
      out_.append(value.as_float() < 0 ? "-Infinity" : "Infinity");
    } else {
      append_repr(out_, value);
    }
  }

  void write_string(const Text& text) {
    out_.append("\"");
    append_replaced(out_, text,
                    [&](const Char& c) { return escape_json(c.code, style_.ensure_ascii); });
    out_.append("\"");
  }

  void write_key(const Value& key) {
    if (key.is_string()) {
      write_string(key.as_text());
      return;
    }
    out_.append("\"");
    write_scalar(key);
    out_.append("\"");
  }

  void write_dict(const Dict& dict) {
    std::vector<std::size_t> order(dict.size());
    std::iota(order.begin(), order.end(), 0);
    if (style_.sort_keys) {
      std::ranges::stable_sort(order, less, [&](std::size_t i) { return dict.key(i); });
    }
    write_members("{", dict.size(), "}", [&](std::size_t i) {
      write_key(dict.key(order[i]));
      out_.append(style_.key_separator);
      write(dict.value(order[i]));
    });
  }

  template <class WriteMember>
  void write_members(std::string_view open, std::size_t count, std::string_view close,
                     const WriteMember& write_member) {
    out_.append(open);
    ++level_;
    for (std::size_t i = 0; i < count; ++i) {
      if (i > 0) out_.append(style_.item_separator);
      break_line();
      write_member(i);
    }
    --level_;
    if (count > 0) break_line();
    out_.append(close);
  }

  void break_line() {
    if (!style_.indent) return;
    out_.append("\n");
    out_.append(repeat(*style_.indent, level_));
  }

  Text& out_;
  const JsonStyle& style_;
  int level_ = 0;
};

}  // namespace

Value parse_json(std::string_view json, Origin origin) {
  spend_steps(json.size());
  JsonReader reader(origin);
  nlohmann::json::sax_parse(json, &reader);
  return reader.result();
}

Text to_json(const Value& value, const JsonStyle& style) {
  Text out;
  JsonWriter(out, style).write(value);
  return out;
}

}  // namespace sluice::text::jinja

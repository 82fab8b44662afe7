#include "server/json/writer.h"

#include <fmt/format.h>

#include <cmath>
#include <iterator>

#include "base/error.h"
#include "text/utf8.h"

namespace sluice::server::json {
namespace {

// Python's str.splitlines(), which some clients use on event streams, also breaks at the last
// three.
bool needs_escape(char32_t code) {
  return code < 0x20 || code == '"' || code == '\\' || code == 0x85 || code == 0x2028 ||
         code == 0x2029;
}

void append_escape(std::string& out, char32_t code) {
  switch (code) {
    case '"': out += "\\\""; break;
    case '\\': out += "\\\\"; break;
    case '\n': out += "\\n"; break;
    case '\r': out += "\\r"; break;
    case '\t': out += "\\t"; break;
    default: fmt::format_to(std::back_inserter(out), "\\u{:04x}", static_cast<unsigned>(code));
  }
}

}  // namespace

Writer& Writer::key(std::string_view name) {
  value(name);
  out_ += ':';
  after_value_ = false;
  return *this;
}

void Writer::value(std::string_view text) {
  begin_value();
  out_ += '"';
  std::size_t copied = 0;
  for (std::size_t at = 0; at < text.size();) {
    const text::utf8::Char next = text::utf8::decode(text, at);
    if (next.status != text::utf8::Status::kValid || needs_escape(next.code)) {
      out_ += text.substr(copied, at - copied);
      append_escape(out_, next.code);
      copied = at + next.size;
    }
    at += next.size;
  }
  out_ += text.substr(copied);
  out_ += '"';
}

void Writer::value(double number) {
  SLUICE_CHECK(std::isfinite(number));
  begin_value();
  const std::size_t start = out_.size();
  fmt::format_to(std::back_inserter(out_), "{}", number);
  if (out_.find_first_of(".e", start) == std::string::npos) out_ += ".0";
}

void Writer::value(std::span<const std::int32_t> numbers) {
  const Scope list = array();
  for (const std::int32_t number : numbers) integer(number);
}

void Writer::raw(std::string_view json) {
  begin_value();
  out_ += json;
}

void Writer::field_or_null(std::string_view name, std::string_view text) {
  if (text.empty()) {
    field(name, nullptr);
  } else {
    field(name, text);
  }
}

Writer::Scope Writer::open(char opener, char closer) {
  begin_value();
  out_ += opener;
  after_value_ = false;
  return {*this, closer};
}

void Writer::integer(std::int64_t number) {
  const fmt::format_int digits(number);
  raw({digits.data(), digits.size()});
}

void Writer::begin_value() {
  if (after_value_) out_ += ',';
  after_value_ = true;
}

}  // namespace sluice::server::json

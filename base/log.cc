#include "base/log.h"

#include <fmt/format.h>
#include <spdlog/details/os.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <memory>
#include <mutex>

#include "base/log_outlet.h"
#include "base/log_record.h"

namespace sluice::log {
namespace {

constexpr const char* kTextPattern = "%Y-%m-%d %T.%e %^%l%$ %v";
constexpr const char* kJsonPattern = R"({"time":"%Y-%m-%dT%T.%eZ","level":"%l",%v})";

std::atomic<bool> as_json = false;

// This and the logger are never destroyed: threads may log while the process exits.
Outlet& outlet() {
  static auto* const instance = new Outlet(STDERR_FILENO);
  return *instance;
}

std::string_view color_of(spdlog::level::level_enum level) {
  switch (level) {
    case spdlog::level::debug: return "\033[36m";
    case spdlog::level::info: return "\033[32m";
    case spdlog::level::warn: return "\033[1;33m";
    default: return "\033[1;31m";
  }
}

class OutletSink final : public spdlog::sinks::base_sink<std::mutex> {
 protected:
  void sink_it_(const spdlog::details::log_msg& message) override {
    spdlog::memory_buf_t buffer;
    formatter_->format(message, buffer);
    std::string line(buffer.data(), buffer.size());
    if (colored_ && message.color_range_end > message.color_range_start) {
      line.insert(message.color_range_end, "\033[m");
      line.insert(message.color_range_start, color_of(message.level));
    }
    outlet().put(line);
  }

  void flush_() override {}

 private:
  bool colored_ = ::isatty(STDERR_FILENO) != 0 && spdlog::details::os::is_color_terminal();
};

spdlog::logger& logger() {
  static spdlog::logger* const instance = [] {
    auto* created = new spdlog::logger("sluice", std::make_shared<OutletSink>());
    created->set_pattern(kTextPattern);
    return created;
  }();
  return *instance;
}

spdlog::level::level_enum to_spdlog(Level level) {
  switch (level) {
    case Level::kDebug: return spdlog::level::debug;
    case Level::kInfo: return spdlog::level::info;
    case Level::kWarning: return spdlog::level::warn;
    case Level::kError: break;
  }
  return spdlog::level::err;
}

// The length of the well-formed UTF-8 character of several bytes that `text` starts with. It is 0
// if there is none, or if some reader takes it for a control or for the end of a line.
std::size_t harmless_multibyte_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  if (length < 2 || length > 4 || length > text.size()) return 0;
  char32_t code = lead & (0x7fU >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return 0;
    code = code << 6 | (next & 0x3f);
  }
  constexpr std::array<char32_t, 3> kLeast = {0xa0, 0x800, 0x10000};
  const bool is_scalar = code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);
  return is_scalar && code >= kLeast[length - 2] && code != 0x2028 && code != 0x2029 ? length : 0;
}

// Appends `text` as one line of valid UTF-8, with JSON's escapes for all other bytes and for the
// characters in `reserved`.
void append_escaped(std::string& line, std::string_view text, std::string_view reserved) {
  while (!text.empty()) {
    const char first = text.front();
    const std::size_t length = first >= ' ' && first <= '~' ? 1 : harmless_multibyte_length(text);
    if (reserved.find(first) != std::string_view::npos) line += '\\';
    if (length > 0) {
      line += text.substr(0, length);
    } else {
      line += first == '\n' ? "\\n" : fmt::format("\\u{:04x}", static_cast<unsigned char>(first));
    }
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
}

void append_quoted(std::string& line, std::string_view text) {
  line += '"';
  append_escaped(line, text, "\"\\");
  line += '"';
}

bool is_one_word(std::string_view text) {
  return std::ranges::all_of(
      text, [](char c) { return c > ' ' && c <= '~' && c != '"' && c != '\\' && c != '='; });
}

}  // namespace

void set_level(Level level) { logger().set_level(to_spdlog(level)); }

void set_format(Format format) {
  as_json = format == Format::kJson;
  logger().set_pattern(as_json ? kJsonPattern : kTextPattern,
                       as_json ? spdlog::pattern_time_type::utc : spdlog::pattern_time_type::local);
}

void write_in_background() { outlet().start_thread(); }

std::uint64_t dropped_lines() { return outlet().dropped(); }

void flush() { outlet().flush(); }

// It flushes because the line may be the last before an abort.
void write(Level level, fmt::string_view format, fmt::format_args args) {
  if (!logger().should_log(to_spdlog(level))) return;
  Record(level, fmt::vformat(format, args)).write();
  flush();
}

Record::Record(Level level, std::string_view message) : level_(level) {
  if (as_json) {
    line_ = R"("message":)";
    append_quoted(line_, message);
  } else {
    append_escaped(line_, message, "");
  }
}

Record& Record::text(std::string_view name, std::string_view value) {
  if (value.empty()) return *this;
  begin_field(name);
  if (!as_json && is_one_word(value)) {
    line_ += value;
  } else {
    append_quoted(line_, value);
  }
  return *this;
}

Record& Record::count(std::string_view name, std::int64_t value) {
  begin_field(name);
  line_ += std::to_string(value);
  return *this;
}

Record& Record::real(std::string_view name, double value) {
  begin_field(name);
  line_ += fmt::format("{:.3f}", value);
  return *this;
}

void Record::write() const { logger().log(to_spdlog(level_), spdlog::string_view_t(line_)); }

void Record::begin_field(std::string_view name) {
  line_ += as_json ? fmt::format(R"(,"{}":)", name) : fmt::format(" {}=", name);
}

}  // namespace sluice::log

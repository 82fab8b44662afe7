// Log lines with fields, and the form in which all lines are written.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/log.h"

namespace sluice::log {

enum class Format : std::uint8_t {
  kText,  // local time, level, message and name=value pairs
  kJson,  // one object a line, with the time in UTC
};

// Call it before other threads log.
void set_format(Format format);

// From now on a thread writes the lines, so that a log which nobody reads cannot stop the process.
// Lines that find a megabyte waiting are dropped.
void write_in_background();
std::uint64_t dropped_lines();

// Waits for the lines so far to be written, unless the log has stopped taking any.
void flush();

// One line. Values may be any bytes, a client's included. Unlike log::info() and its kin, which
// flush, write() returns at once, and so suits a thread that serves requests.
class Record {
 public:
  Record(Level level, std::string_view message);

  Record& text(std::string_view name, std::string_view value);  // left out if empty
  Record& count(std::string_view name, std::int64_t value);
  Record& real(std::string_view name, double value);  // to three decimals
  void write() const;

 private:
  void begin_field(std::string_view name);

  Level level_;
  std::string line_;
};

}  // namespace sluice::log

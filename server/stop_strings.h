#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace sluice::server {

// A request's stop strings, prepared once for all of its choices. None may be empty.
class StopStrings {
 public:
  explicit StopStrings(std::vector<std::string> strings);

 private:
  friend class StopScanner;

  // Knuth-Morris-Pratt, so that the time per byte does not grow with the string's length.
  struct Pattern {
    std::string text;
    std::vector<std::uint32_t> border;  // [i]: the longest proper prefix that ends text[0..i]

    // How much is matched after `byte`, if `matched` bytes were before it.
    std::uint32_t advance(std::uint32_t matched, char byte) const;
  };

  std::vector<Pattern> patterns_;
};

// Watches one text as it grows. The first stop string to be completed wins, and the longest if
// several end together, so the result does not depend on how the text was cut into pieces.
class StopScanner {
 public:
  // `stops` must outlive the scanner.
  StopScanner(const StopStrings& stops, bool keep_stop);

  // Appends to `out` all but the tail that could still become a stop string. Returns the stop
  // string that ended the text, or null. Those completed while `may_stop` is false do not count.
  const std::string* scan(std::string_view piece, bool may_stop, std::string& out);

  // Ends the text without a match.
  void flush(std::string& out);

 private:
  const std::string* step(char byte);

  const StopStrings* stops_;
  bool keep_stop_;
  std::vector<std::uint32_t> matched_;  // per pattern
  std::string held_;
};

}  // namespace sluice::server

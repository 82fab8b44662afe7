#include "cli/flags/values.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>

#include "base/ascii.h"
#include "base/error.h"

namespace sluice::cli {
namespace {

template <class Number>
std::optional<Number> read_all(std::string_view text) {
  Number value{};
  const auto [stop, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || stop != text.end()) return std::nullopt;
  return value;
}

std::optional<std::int64_t> read_with_suffix(std::string_view text) {
  constexpr std::string_view kSuffixes = "kmgtKMGT";
  const std::size_t suffix = text.empty() ? std::string_view::npos : kSuffixes.find(text.back());
  if (suffix == std::string_view::npos) return read_all<std::int64_t>(text);

  const bool binary = suffix >= 4;
  const int power = static_cast<int>(suffix % 4) + 1;
  text.remove_suffix(1);
  if (text.find_first_not_of(binary ? "0123456789" : "0123456789.") != std::string_view::npos) {
    return std::nullopt;
  }
  const std::optional<double> count = read_all<double>(text);
  if (!count) return std::nullopt;
  const double value = *count * std::pow(binary ? 1024.0 : 1000.0, power);
  if (value >= 0x1p63) return std::nullopt;
  return std::llround(value);
}

}  // namespace

std::int64_t parse_integer(std::string_view text, std::int64_t min, std::int64_t max) {
  const std::optional<std::int64_t> value = read_with_suffix(text);
  if (!value) {
    throw Error("must be a whole number such as 512, 32k (32000) or 4G (4 x 2^30), not '{}'", text);
  }
  if (*value < min) throw Error("must be at least {}, not '{}'", min, text);
  if (*value > max) throw Error("must be at most {}, not '{}'", max, text);
  return *value;
}

double parse_real(std::string_view text, double min, double max) {
  const std::optional<double> value = read_all<double>(text);
  if (!value || !(*value >= min && *value <= max)) {
    throw Error("must be a number from {} to {}, not '{}'", min, max, text);
  }
  return *value;
}

std::chrono::milliseconds parse_seconds(std::string_view text, double min) {
  constexpr double kWeek = 7 * 24 * 3600;
  return std::chrono::milliseconds(std::llround(1000 * parse_real(text, min, kWeek)));
}

bool parse_bool(std::string_view text) {
  const std::string word = lowercase(text);
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  throw Error("must be true or false, not '{}'", text);
}

std::size_t parse_choice(std::string_view text, std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, lowercase(text));
  if (found == names.end()) throw Error("must be {}, not '{}'", fmt::join(names, " or "), text);
  return found - names.begin();
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const std::size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

}  // namespace sluice::cli

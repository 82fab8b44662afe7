#include "tests/gpusim/options.h"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <charconv>

namespace sim {
namespace {

template <class T>
bool parse_number(std::string_view text, std::uint64_t least, std::uint64_t most, T& out) {
  std::uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end() || value < least || value > most) return false;
  out = static_cast<T>(value);
  return true;
}

bool parse_size(std::string_view text, std::uint64_t& out) {
  int shift = 0;
  if (const auto unit = std::string_view("KMG").find(text.empty() ? ' ' : text.back());
      unit != std::string_view::npos) {
    shift = 10 * static_cast<int>(unit + 1);
    text.remove_suffix(1);
  }
  if (!parse_number(text, 1, (std::uint64_t{1} << 40) >> shift, out)) return false;
  out <<= shift;
  return true;
}

bool parse_injections(std::string_view text, std::vector<Injection>& out) {
  constexpr std::array<std::string_view, 9> kKinds{
      "oom", "host-oom", "launch", "fault", "skip", "wgmma", "cublaslt", "rank-lost", "rank-stall"};
  const std::string_view first = text.substr(0, text.find(','));
  const std::string_view kind = first.substr(0, first.find(':'));
  if (kind == first || std::ranges::find(kKinds, kind) == kKinds.end()) return false;

  Injection injection{.kind = std::string(kind)};
  const std::string_view when = first.substr(kind.size() + 1);
  if (when.size() > 1 && when.front() == '@') {
    injection.file = when.substr(1);
  } else if (!parse_number(when, 1, UINT64_MAX, injection.countdown)) {
    return false;
  }
  if (first != text && !parse_injections(text.substr(first.size() + 1), out)) return false;
  out.push_back(injection);
  return true;
}

}  // namespace

std::string Options::variable(std::string_view name) {
  std::string result = "GPUSIM_";
  for (const char letter : name) result += static_cast<char>(std::toupper(letter));
  return result;
}

bool Options::set(std::string_view name, std::string_view value) {
  if (name == "arch") {
    const auto* found = std::ranges::find(kCards, value, &Card::arch);
    if (found != kCards.end()) card = *found;
    return found != kCards.end();
  }
  if (name == "report") {
    report = value;
    return true;
  }
  if (name == "devices") return parse_number(value, 0, kMaxDevices, devices);
  if (name == "driver") return parse_number(value, 0, 1, driver);
  if (name == "sms") return parse_number(value, 1, 1024, sms);
  if (name == "memory") return parse_size(value, memory);
  if (name == "seed") return parse_number(value, 0, UINT64_MAX, seed);
  if (name == "threads") return parse_number(value, 1, 256, threads);
  if (name == "checks") return parse_number(value, 0, 1, checks);
  if (name == "patience") return parse_number(value, 1, 86400, patience);
  return name == "inject" && parse_injections(value, injections);
}

bool Options::injects(std::string_view kind) {
  const auto is_due = [&](Injection& injection) {
    if (injection.kind != kind) return false;
    if (injection.file.empty()) return --injection.countdown == 0;
    return access(injection.file.c_str(), F_OK) == 0;
  };
  const std::size_t before = injections.size();
  for (auto it = injections.begin(); it != injections.end();) {
    it = is_due(*it) ? injections.erase(it) : it + 1;
  }
  return injections.size() != before;
}

}  // namespace sim

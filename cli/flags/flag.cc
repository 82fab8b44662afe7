#include "cli/flags/flag.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/error.h"
#include "cli/flags/vllm.h"

namespace sluice::cli {
namespace {

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = row[i];
      row[i] = std::min({replaced, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row.back();
}

void apply_setting(const Flag& flag, const Setting& setting) {
  try {
    if (setting.values.empty()) throw Error("needs a value");
    if (setting.values.size() > 1 && !flag.many) throw Error("takes one value, not a list");
    const bool negated = setting.name != flag.name;
    for (const std::string& value : setting.values) {
      if (negated) {
        flag.set(parse_bool(value) ? "false" : "true");
      } else {
        flag.set(value);
      }
    }
  } catch (const Error& error) {
    throw Error("{} {}", setting.origin, error.what());
  }
}

}  // namespace

Flags operator+(Flags first, const Flags& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

const Flag& find_flag(const Flags& flags, std::string_view name, std::string_view origin) {
  for (const Flag& flag : flags) {
    if (name == flag.name || (flag.is_switch() && name == "no-" + flag.name)) return flag;
  }
  if (const auto reason = missing_vllm_feature(name)) {
    throw Error("{} is not supported: {}", origin, *reason);
  }
  const auto distance = [&](const Flag& flag) { return edit_distance(name, flag.name); };
  const Flag& nearest = *std::ranges::min_element(flags, {}, distance);
  if (distance(nearest) <= 2) throw Error("{} is unknown; did you mean {}?", origin, nearest.name);
  throw Error("{} is unknown; --help lists the flags", origin);
}

void apply_settings(const Flags& flags, const std::vector<Setting>& settings) {
  std::map<const Flag*, const Setting*> last;
  for (const Setting& setting : settings) {
    last[&find_flag(flags, setting.name, setting.origin)] = &setting;
  }
  for (const auto& [flag, setting] : last) apply_setting(*flag, *setting);
}

}  // namespace sluice::cli

#include "cli/bench/trace.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <nlohmann/json.hpp>

#include "base/ascii.h"
#include "base/error.h"
#include "base/file.h"
#include "cli/flags/values.h"

namespace sluice::cli::bench {
namespace {

// Removes and returns what comes before the first `separator`.
std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view head = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(head.size() + 1, text.size()));
  return head;
}

int read_length(std::string_view field, std::string_view text) {
  try {
    return std::max<int>(1, parse_integer(text, 0, kMaxLength));
  } catch (const Error&) {
    throw Error("{} must be a whole number from 0 to {}, not '{}'", field, kMaxLength, text);
  }
}

// Seconds east of UTC, from "", "Z" or "+01:00".
std::optional<int> read_zone(const char* text) {
  if (std::string_view(text).empty() || std::string_view(text) == "Z") return 0;
  char sign = 0;
  unsigned hours = 0;
  unsigned minutes = 0;
  int length = 0;
  if (std::sscanf(text, "%c%2u:%2u%n", &sign, &hours, &minutes, &length) != 3) return std::nullopt;
  if (text[length] != '\0' || (sign != '+' && sign != '-')) return std::nullopt;
  return (sign == '+' ? 60 : -60) * static_cast<int>(hours * 60 + minutes);
}

// Seconds since 1970.
double read_date_time(const std::string& text) {
  namespace chrono = std::chrono;
  int year = 0;
  unsigned month = 0;
  unsigned day = 0;
  unsigned hour = 0;
  unsigned minute = 0;
  double second = 0;
  int length = 0;
  const int count = std::sscanf(text.c_str(), "%4d-%2u-%2u%*1[ T]%2u:%2u:%lf%n", &year, &month,
                                &day, &hour, &minute, &second, &length);
  const auto date = chrono::year(year) / chrono::month(month) / chrono::day(day);
  const std::optional<int> zone = read_zone(text.c_str() + length);
  if (count != 6 || !zone || !date.ok() || year < 1970 || hour > 23 || minute > 59 ||
      !(second >= 0 && second < 61)) {
    throw Error("TIMESTAMP must look like 2023-11-16 18:15:46.68, not '{}'", text);
  }
  const double days = chrono::sys_days(date).time_since_epoch().count();
  return ((days * 24 + hour) * 60 + minute) * 60 + second - *zone;
}

// Knows from a CSV file's header where each field is.
class AzureRows {
 public:
  explicit AzureRows(std::string_view header) {
    const std::size_t first = header.find_first_of(",;\t");
    if (first != std::string_view::npos) separator_ = header[first];
    const std::vector<std::string> names = split(lowercase(header));
    const auto column = [&names](std::string_view name) {
      const auto found = std::ranges::find(names, lowercase(name));
      if (found == names.end()) throw Error("expected JSON, or a CSV header with {}", name);
      return found - names.begin();
    };
    width_ = names.size();
    time_ = column("TIMESTAMP");
    input_ = column("ContextTokens");
    output_ = column("GeneratedTokens");
  }

  Job operator()(std::string_view line) const {
    const std::vector<std::string> cells = split(line);
    if (cells.size() != width_) throw Error("expected {} cells, not {}", width_, cells.size());
    return {.arrival = read_date_time(cells[time_]),
            .input_len = read_length("ContextTokens", cells[input_]),
            .output_len = read_length("GeneratedTokens", cells[output_])};
  }

 private:
  std::vector<std::string> split(std::string_view line) const {
    std::vector<std::string> cells(1);
    bool quoted = false;
    for (const char letter : line) {
      if (letter == '"') {
        quoted = !quoted;
      } else if (letter == separator_ && !quoted) {
        cells.emplace_back();
      } else {
        cells.back() += letter;
      }
    }
    for (std::string& cell : cells) cell = std::string(trim(cell));
    return cells;
  }

  char separator_ = ',';
  std::size_t width_ = 0;
  std::size_t time_ = 0;
  std::size_t input_ = 0;
  std::size_t output_ = 0;
};

Job read_mooncake_row(std::string_view line) {
  const auto row = nlohmann::json::parse(line, nullptr, false);
  if (!row.is_object()) throw Error("expected one JSON object on each line");
  const auto number = [&row](const char* field) {
    const auto found = row.find(field);
    if (found == row.end() || !found->is_number()) throw Error("{} must be a number", field);
    return found->get<double>();
  };
  const auto length = [&number](const char* field) {
    return read_length(field, fmt::format("{}", number(field)));
  };
  Job job{.arrival = number("timestamp") / 1000,
          .input_len = length("input_length"),
          .output_len = length("output_length")};

  if (const auto ids = row.find("hash_ids"); ids != row.end() && !ids->is_null()) {
    if (!ids->is_array() || !std::ranges::all_of(*ids, &nlohmann::json::is_number_integer)) {
      throw Error("hash_ids must be a list of whole numbers");
    }
    ids->get_to(job.hash_ids);
  }
  return job;
}

}  // namespace

std::vector<Job> read_trace(const std::filesystem::path& path) {
  const std::string contents = read_file(path);
  std::string_view rest = contents;
  if (rest.starts_with("\xEF\xBB\xBF")) rest.remove_prefix(3);
  if (contents.find('\0') != std::string::npos) throw Error("{}: not UTF-8 text", path.string());

  std::vector<Job> jobs;
  std::function<Job(std::string_view)> read_row;
  for (int number = 1; !rest.empty(); ++number) {
    const std::string_view line = take_until(rest, '\n');
    if (line.find_first_not_of(",; \t\r") == std::string_view::npos) continue;
    try {
      if (!read_row && trim(line).starts_with('{')) read_row = read_mooncake_row;
      if (read_row) {
        jobs.push_back(read_row(line));
      } else {
        read_row = AzureRows(line);
      }
    } catch (const Error& error) {
      throw Error("{}:{}: {}", path.string(), number, error.what());
    }
  }
  if (jobs.empty()) throw Error("{}: the trace holds no requests", path.string());

  std::ranges::stable_sort(jobs, {}, &Job::arrival);
  const double start = jobs.front().arrival;
  for (std::int64_t id = 0; Job & job : jobs) {
    job.id = id++;
    job.arrival -= start;
  }
  return jobs;
}

}  // namespace sluice::cli::bench

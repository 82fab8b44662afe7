#include "text/grammar/formats.h"

#include <fmt/core.h>

#include <map>

namespace sluice::text::grammar {
namespace {

std::string date() {
  const char* day =
      R"((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)";
  const char* leap_year = R"([1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)";
  return fmt::format(R"(([1-9]\d\d\d-({})|({})-02-29))", day, leap_year);
}

std::string time_of_day() {
  return fmt::format(R"({0}:[0-5]\d(\.\d{{1,9}})?(Z|[+-]{0}))", R"(([01]\d|2[0-3]):[0-5]\d)");
}

std::string duration() {
  return fmt::format("P(({0}D|{0}M({0}D)?|{0}Y({0}M({0}D)?)?)({1})?|{1}|{0}W)", R"(\d{1,9})",
                     fmt::format("T({0}H({0}M({0}S)?)?|{0}M({0}S)?|{0}S)", R"(\d{1,9})"));
}

std::string ipv4() {
  return fmt::format(R"({0}(\.{0}){{3}})", R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))");
}

// Eight groups, or at most seven around a "::".
std::string ipv6() {
  const std::string group = R"([\da-fA-F]{1,4})";
  std::string pattern = fmt::format("{0}(:{0}){{7}}|{0}(:{0}){{6}}::", group);
  for (int before = 0; before < 7; ++before) {
    const std::string head = before == 0 ? "" : fmt::format("{0}(:{0}){{{1}}}", group, before - 1);
    pattern += fmt::format("|{1}::({0}(:{0}){{0,{2}}})?", group, head, 6 - before);
  }
  return pattern;
}

std::map<std::string_view, std::string> all_formats() {
  const std::string label = R"([a-zA-Z\d]+(-[a-zA-Z\d]+)*)";
  const std::string email = fmt::format(R"([\w%+'~-]+(\.[\w%+'~-]+)*@{0}(\.{0})+)", label);
  // Six labels of 41 characters fit in a name's 253, so nothing has to count across them.
  const std::string hostname =
      fmt::format(R"((?!.*--){0}(\.{0}){{0,5}})", R"([a-zA-Z\d]([a-zA-Z\d-]{0,39}[a-zA-Z\d])?)");

  const std::string path_char = R"(([\w.~!$&'()*+,;=:@-]|%[\da-fA-F]{2}))";
  const std::string segments = fmt::format("(/{}*)*", path_char);
  const std::string query = fmt::format(R"((\?({0}|[/?])*)?(#({0}|[/?])*)?)", path_char);
  const std::string uri =
      fmt::format(R"([a-zA-Z][a-zA-Z\d+.-]*:(//{0}(\.{0})*(:\d{{1,5}})?|/?{1}+){2}{3})", label,
                  path_char, segments, query);
  const std::string reference =
      fmt::format(R"({}|((/{}+|[\w.~-]+){}|/)?{})", uri, path_char, segments, query);
  const std::string pointer = "(/([^/~]|~[01])*)*";

  return {
      {"date", date()},
      {"time", time_of_day()},
      {"date-time", date() + "T" + time_of_day()},
      {"duration", duration()},
      {"email", email},
      {"idn-email", email},
      {"hostname", hostname},
      {"idn-hostname", hostname},
      {"ipv4", ipv4()},
      {"ipv6", ipv6()},
      {"uri", uri},
      {"iri", uri},
      {"uri-reference", reference},
      {"iri-reference", reference},
      {"uuid", R"([\da-fA-F]{8}(-[\da-fA-F]{4}){3}-[\da-fA-F]{12})"},
      {"json-pointer", pointer},
      {"relative-json-pointer", fmt::format(R"((0|[1-9]\d{{0,8}})(#|{}))", pointer)},
      {"regex", ""},
      {"uri-template", ""},
  };
}

}  // namespace

std::optional<std::string> format_pattern(std::string_view name) {
  static const auto formats = all_formats();
  const auto format = formats.find(name);
  return format == formats.end() ? std::nullopt : std::optional(format->second);
}

}  // namespace sluice::text::grammar

#include "text/grammar/client_json.h"

#include <bit>
#include <nlohmann/json.hpp>
#include <vector>

#include "text/grammar/budget.h"
#include "text/utf8.h"

namespace sluice::text::grammar {
namespace {

constexpr std::size_t kMaxDepth = 128;

// An ordered object searches its keys for each new one, and copies its values whenever it grows.
void pay_for_parsing(std::string_view text) {
  struct Open {
    std::size_t start = 0;
    std::size_t keys = 0;
  };
  std::vector<Open> open;
  bool in_string = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char next = text[at];
    if (in_string) {
      in_string = next != '"';
      if (next == '\\') ++at;
    } else if (next == '"') {
      in_string = true;
    } else if (next == '{' || next == '[') {
      open.push_back({.start = at});
      if (open.size() > kMaxDepth) throw Error("nested more than {} deep", kMaxDepth);
    } else if (!open.empty() && (next == '}' || next == ']')) {
      open.pop_back();
    } else if (!open.empty() && next == ':') {
      const std::size_t keys = open.back().keys++;
      spend(static_cast<long>(keys + (std::has_single_bit(keys) ? at - open.back().start : 0)) / 4);
    }
  }
}

}  // namespace

Json parse_client_json(std::string_view text) {
  pay_for_parsing(text);
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    throw Error("not valid JSON: {}",
                utf8::sanitize(std::string_view(error.what()).substr(0, 200)));
  }
}

}  // namespace sluice::text::grammar

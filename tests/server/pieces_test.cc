// The server's pure parts. Validation and the routes are tested through HTTP, in tests/e2e.
#include <random>
#include <string>
#include <vector>

#include "server/access/denials.h"
#include "server/access/gate.h"
#include "server/generation_config.h"
#include "server/http/wire.h"
#include "server/json/reader.h"
#include "server/json/writer.h"
#include "server/stop_strings.h"
#include "tests/support/catch.h"
#include "tests/support/temp_dir.h"

namespace sluice::server {
namespace {

std::string random_text(std::mt19937& rng, std::size_t min_size, std::size_t max_size) {
  std::string text(min_size + rng() % (max_size - min_size + 1), ' ');
  for (char& c : text) c = "aab"[rng() % 3];
  return text;
}

// The longest of `stops` that ends `text`, or nothing.
std::string stop_at_end(std::string_view text, const std::vector<std::string>& stops) {
  std::string longest;
  for (const std::string& stop : stops) {
    if (text.ends_with(stop) && stop.size() > longest.size()) longest = stop;
  }
  return longest;
}

// The size of the longest tail of `text` that starts one of `stops`.
std::size_t possible_stop(std::string_view text, const std::vector<std::string>& stops) {
  for (; !text.empty(); text.remove_prefix(1)) {
    for (const std::string& stop : stops) {
      if (stop.starts_with(text)) return text.size();
    }
  }
  return 0;
}

TEST_CASE("the stop scanner agrees with brute force and holds back no more than it must") {
  std::mt19937 rng(1);
  int stopped = 0;
  for (int round = 0; round < 2000; ++round) {
    const std::vector<std::string> stops = {random_text(rng, 3, 9), random_text(rng, 3, 9)};
    const StopStrings prepared(stops);
    StopScanner scanner(prepared, /*keep_stop=*/false);
    std::string seen;
    std::string out;
    std::string expected;
    for (int pieces = 0; pieces < 8 && expected.empty(); ++pieces) {
      const std::string piece = random_text(rng, 0, 4);
      for (std::size_t i = 0; i < piece.size() && expected.empty(); ++i) {
        seen += piece[i];
        expected = stop_at_end(seen, stops);
      }
      const std::string* stop = scanner.scan(piece, /*may_stop=*/true, out);
      const std::size_t hidden = expected.empty() ? possible_stop(seen, stops) : expected.size();
      REQUIRE((stop != nullptr ? *stop : "") == expected);
      REQUIRE(out == seen.substr(0, seen.size() - hidden));
    }
    stopped += expected.empty() ? 0 : 1;
  }
  CHECK(stopped > 200);
  CHECK(stopped < 1800);
}

TEST_CASE("a stop string may overlap one that came too early to count") {
  const StopStrings stops({"aba"});
  StopScanner scanner(stops, /*keep_stop=*/false);
  std::string out;
  CHECK(scanner.scan("aba", /*may_stop=*/false, out) == nullptr);
  CHECK(scanner.scan("ba", /*may_stop=*/true, out) != nullptr);
  CHECK(out == "ab");
}

TEST_CASE("written JSON reads back, whatever the bytes") {
  std::string every_ascii;
  for (int c = 0; c < 128; ++c) every_ascii += static_cast<char>(c);
  const std::string text = json::write_object([&](json::Writer& out) {
    out.field("ascii", every_ascii);
    out.field("broken", "é\xF0\x9F!\u2028");
    out.field("tiny", double{-1e-30F});
    const auto list = out.array("list");
    out.value(-2.0);
    out.value(nullptr);
    const auto empty = out.object();
  });
  CHECK_THAT(text, ContainsSubstring(R"("é\ufffd!\u2028")"));
  CHECK_THAT(text, ContainsSubstring(R"("list":[-2.0,null,{}]})"));
  const json::Document document(text);
  CHECK(document.root()["ascii"].as<std::string>() == every_ascii);
  CHECK(document.root()["tiny"].as<double>() == double{-1e-30F});
}

TEST_CASE("the JSON reader keeps key order, takes the last duplicate and names what is wrong") {
  const json::Document document(R"({"k": 1, "o": {"why": 1, "answer": [0, "x"]}, "k": 2})");
  const json::Value root = document.root();
  CHECK(root["k"].as<std::int64_t>() == 2);
  CHECK(root["o"].dump() == R"({"why":1,"answer":[0,"x"]})");
  CHECK_FALSE(root["absent"]["deeper"]);
  CHECK_THROWS_WITH(root["o"]["answer"].as<std::vector<std::int64_t>>(),
                    "o.answer[1] must be an integer, not a string");
}

TEST_CASE("request targets are decoded") {
  CHECK(http::target_path("/v1/models/a%2Fb%20c?x=%41") == "/v1/models/a/b c");
  CHECK(http::target_path("http://localhost:1/health?a=://") == "/health");
  CHECK(http::target_path("http://localhost") == "/");
  CHECK(http::target_path("/%zz%-1%4") == "/%zz%-1%4");
}

TEST_CASE("a generation config gives defaults, and end tokens from both files") {
  const test::TempDir model;
  CHECK(load_generation_config(model.path(), true).eos_tokens.empty());

  model.write("config.json", R"({"eos_token_id": 2})");
  model.write("generation_config.json",
              R"({"eos_token_id": [5, -1, 7], "top_k": 20, "top_p": null, "max_new_tokens": 9})");
  const GenerationConfig config = load_generation_config(model.path(), true);
  CHECK(config.eos_tokens == std::vector<TokenId>{5, 7, 2});
  CHECK(config.defaults.top_k == 20);
  CHECK(config.defaults.top_p == 1);
  CHECK(config.defaults.max_tokens == 9);

  const GenerationConfig neutral = load_generation_config(model.path(), false);
  CHECK(neutral.eos_tokens == config.eos_tokens);
  CHECK(neutral.defaults.top_k == 0);
}

TEST_CASE("a bad generation config is reported with its file and cause") {
  const test::TempDir model;
  const auto load = [&](std::string_view contents) {
    model.write("generation_config.json", contents);
    load_generation_config(model.path(), true);
  };
  CHECK_THROWS_WITH(load("{"), ContainsSubstring("generation_config.json: invalid JSON"));
  CHECK_THROWS_WITH(load(R"({"top_p": 2})"), ContainsSubstring(".json: top_p must be between"));
  CHECK_THROWS_WITH(load(R"({"eos_token_id": "x"})"),
                    ContainsSubstring(".json: eos_token_id must"));
}

TEST_CASE("a key may spend a minute's requests at once, and earns them back evenly") {
  using namespace std::chrono_literals;
  Gate gate({}, {.requests_per_minute = 3});
  const auto wait_at = [&](std::chrono::milliseconds time) {
    try {
      std::ignore = gate.admit(0, Gate::Clock::time_point(time));
      return 0L;
    } catch (const RateLimited& refusal) {
      return refusal.wait().count();
    }
  };
  for (const auto start : {1s, 3600s}) {
    for (int i = 0; i < 3; ++i) CHECK(wait_at(start) == 0);
    CHECK(wait_at(start) == 20'000);
    CHECK(wait_at(start + 19s) == 1000);
    CHECK(wait_at(start + 20s) == 0);
    CHECK(wait_at(start + 20s) == 20'000);
  }
}

TEST_CASE("a request that one of a key's limits refuses does not count against the other") {
  Gate gate({}, {.requests_per_minute = 2, .concurrent_requests = 1});
  const Gate::Clock::time_point now{};
  Quota::Place first = gate.admit(0, now);
  CHECK_THROWS_WITH(gate.admit(0, now), ContainsSubstring("concurrent"));
  first.reset();
  CHECK(gate.admit(0, now) != nullptr);
  for (int i = 0; i < 2; ++i) CHECK_THROWS_WITH(gate.admit(0, now), ContainsSubstring("a minute"));
}

}  // namespace
}  // namespace sluice::server

#include "kernels/quant/code.h"

#include <bit>
#include <cmath>
#include <fstream>
#include <sstream>

#include "kernels/quant/format.h"
#include "tests/support/catch.h"

namespace sluice::test {
namespace {

using namespace kernels;

// What ml_dtypes says of a code; see make_small_floats.py.
struct Entry {
  float value = 0;
  std::vector<int> around_next_tie;
};

std::vector<Entry> entries_of(const std::string& type) {
  std::ifstream table("tests/fixtures/small_floats.txt");
  std::vector<Entry> entries;
  for (std::string line; std::getline(table, line);) {
    std::istringstream words(line);
    std::string name;
    std::string code;
    std::string value;
    words >> name >> code >> value;
    if (name != type) continue;
    Entry& entry = entries.emplace_back(Entry{static_cast<float>(std::stod(value))});
    for (int rounded = 0; words >> rounded;) entry.around_next_tie.push_back(rounded);
  }
  return entries;
}

bool same_float(float a, float b) {
  return std::isnan(a) ? std::isnan(b) : std::bit_cast<int>(a) == std::bit_cast<int>(b);
}

TEST_CASE("small floats decode and round as ml_dtypes does, at every code and tie") {
  const CodeType type = GENERATE(values({kE2M1, kE2M3, kE3M2, kE4M3}));
  const std::vector<Entry> entries = entries_of(type.name());
  REQUIRE(std::ssize(entries) == 1 << type.bits);
  int ties = 0;
  for (int code = 0; code < std::ssize(entries); ++code) {
    CAPTURE(type.name(), code);
    const float value = entries[code].value;
    CHECK(same_float(type.value(code), value));
    if (!std::isnan(value)) CHECK(type.nearest(value) == code);
    if (entries[code].around_next_tie.empty()) continue;

    const float next = entries[code + 1].value;
    const float tie = (value + next) / 2;
    const std::vector points{std::nextafter(tie, value), tie, std::nextafter(tie, next)};
    std::vector<std::uint8_t> codes(points.size());
    type.nearest(points, 1, 0, codes.data());
    CHECK(std::vector<int>(codes.begin(), codes.end()) == entries[code].around_next_tie);
    ++ties;
  }
  CHECK(ties == 2 * type.largest_code());
}

TEST_CASE("what is out of range rounds to the end of the range") {
  const CodeType type =
      GENERATE(values({kE2M1, kE2M3, kE3M2, kE4M3, integer_code(2), integer_code(8)}));
  for (const float huge : {1e3F, INFINITY}) {
    CHECK(type.value(type.nearest(huge)) == type.largest());
    CHECK(type.value(type.nearest(-huge)) == type.lowest());
  }
}

TEST_CASE("e8m0 scales decode as ml_dtypes does, but for the subnormal one") {
  const std::vector<Entry> entries = entries_of("e8m0");
  REQUIRE(entries.size() == 256);
  for (int code = 0; code < 256; ++code) {
    const auto byte = static_cast<std::byte>(code);
    CHECK(same_float(decode_scale(ScaleType::kE8M0, &byte), code == 0 ? 0 : entries[code].value));
  }
}

}  // namespace
}  // namespace sluice::test

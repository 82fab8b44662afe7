#include "text/grammar/numbers.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>

#include "text/grammar/budget.h"
#include "text/grammar/regex.h"

namespace sluice::text::grammar {
namespace {

constexpr Number kLargestExactDouble = 0x1p53;
constexpr int kMaxStepDigits = 1000;
constexpr int kMaxStepDecimals = 9;

struct Digits {
  explicit Digits(Number value) : whole(decimal(std::fabs(value))) {
    const std::size_t point = whole.find('.');
    if (point == std::string::npos) return;
    fraction = whole.substr(point + 1);
    whole.resize(point);
  }

  std::string whole;
  std::string fraction;
};

// Compares a well-formed number without a sign to |bound|, digit by digit. Accepts one that is
// equal, or else is on the wanted side.
Nfa magnitudes(Number bound, bool above) {
  const Digits digits(bound);
  const auto length = static_cast<int>(digits.whole.size());
  const Nfa digit(CharSet{{'0', '9'}});

  Nfa nfa;
  const int end = nfa.add_state();
  nfa.set_end(end);
  const int any_digits = nfa.add_state();
  nfa.add_edge(any_digits, {'0', '9', any_digits});
  nfa.link(any_digits, end);

  // The comparison is settled, and so many digits must still come before the point.
  std::vector<int> settled = {nfa.add_state()};
  nfa.add_edge(settled[0], {'.', '.', any_digits});
  nfa.link(settled[0], end);
  while (std::ssize(settled) <= length) {
    settled.push_back(nfa.add_state());
    nfa.add_edge(settled.back(), {'0', '9', settled.end()[-2]});
  }
  const Count other_lengths = above ? Count{.min = length + 1} : Count{1, length - 1};
  nfa.link(nfa.attach(0, digit.repeated(other_lengths)), settled[0]);

  int equal = 0;
  const auto compare = [&](char own, int if_settled) {
    const Edge settling = above ? Edge{own + 1, '9', if_settled} : Edge{'0', own - 1, if_settled};
    if (settling.first <= settling.last) nfa.add_edge(equal, settling);
    equal = nfa.attach(equal, Nfa(own));
  };
  for (int at = 0; at < length; ++at) compare(digits.whole[at], settled[length - at - 1]);
  if (!above || digits.fraction.empty()) nfa.link(equal, end);
  equal = nfa.attach(equal, Nfa('.'));
  for (const char own : digits.fraction) {
    compare(own, any_digits);
    if (!above) nfa.link(equal, end);
  }
  nfa.link(nfa.attach(equal, (above ? digit : Nfa('0')).repeated()), end);
  return nfa;
}

Dfa beyond(Number bound, bool above) {
  const Nfa minus('-');
  const Nfa any(Nfa(CharSet{{'.', '.'}, {'0', '9'}}).repeated());
  if (above) {
    return (bound < 0 ? any | (minus + magnitudes(bound, false)) : magnitudes(bound, true))
        .determinized();
  }
  return (bound < 0 ? minus + magnitudes(bound, true) : (minus + any) | magnitudes(bound, false))
      .determinized();
}

// A state is the remainder of the digits so far, and how many of them came after the point.
Dfa multiples(Step step) {
  const auto state = [&](int decimals, int remainder) {
    return (decimals + 1) * step.digits + remainder % step.digits;
  };
  spend(12 * state(step.decimals + 1, 0));
  Dfa dfa{.states = std::vector<Dfa::State>(state(step.decimals + 1, 0))};
  dfa.states[0].edges.push_back({'-', '-', 0});
  for (int decimals = -1; decimals <= step.decimals; ++decimals) {  // -1 is before the point
    for (int remainder = 0; remainder < step.digits; ++remainder) {
      Dfa::State& here = dfa.states[state(decimals, remainder)];
      const auto scale = std::llround(std::pow(10, step.decimals - std::max(decimals, 0)));
      here.final = remainder * scale % step.digits == 0;
      if (decimals < 0) here.edges.push_back({'.', '.', state(0, remainder)});
      for (int digit = 0; digit <= 9 && decimals < step.decimals; ++digit) {
        const int next = state(decimals < 0 ? -1 : decimals + 1, remainder * 10 + digit);
        here.edges.push_back({'0' + digit, '0' + digit, next});
      }
    }
  }
  return trimmed(dfa);
}

// A number with a fraction is read as a double, so its whole part must be exact in one.
Dfa spellings(const NumberLimits& limits, bool fractions) {
  if (limits.values)
    return fractions ? *limits.values : intersection(*limits.values, matching(R"(-?\d+)"));

  std::size_t whole = limits.steps.empty() ? 19 : 15;
  std::size_t fraction = 17;
  for (const std::optional<Number>& bound : {limits.min, limits.max}) {
    if (!bound || std::fabs(*bound) < std::numeric_limits<double>::min()) continue;
    const Digits digits(*bound);
    whole = std::max(whole, digits.whole.size());
    fraction = std::max(fraction, digits.fraction.size());
  }
  std::string pattern = fmt::format(R"(0|-?[1-9]\d{{0,{}}})", whole - 1);
  if (fractions) pattern += fmt::format(R"(|-?(0|[1-9]\d{{0,14}})\.\d{{1,{}}})", fraction);
  if (fractions && limits == NumberLimits()) pattern += R"(|-?\d(\.\d{1,17})?[eE][+-]?\d\d?)";
  return matching(pattern);
}

}  // namespace

void NumberLimits::narrow(const NumberLimits& other) {
  if (other.min) min = std::max(min.value_or(*other.min), *other.min);
  if (other.max) max = std::min(max.value_or(*other.max), *other.max);
  steps.insert(steps.end(), other.steps.begin(), other.steps.end());
  if (other.values) values = intersection(values.value_or(*other.values), *other.values);
}

std::string decimal(Number value) {
  if (value == 0) return "0";
  std::array<char, 400> text{};
  char* const first = text.data();
  char* const last = first + text.size();
  constexpr auto kFixed = std::chars_format::fixed;
  return {first, value == std::trunc(value)
                     ? std::to_chars(first, last, value, kFixed, 0).ptr
                     : std::to_chars(first, last, static_cast<double>(value), kFixed).ptr};
}

Number next_number(Number value, bool above) {
  const Number size = std::fabs(value);
  if (size >= kLargestExactDouble) {
    // Up here only integers are written, and beyond 64 bits they are read as doubles.
    const Number gap = size < 0x1p64 ? 1 : std::ldexp(Number{1}, std::ilogb(size) - 52);
    return above ? value + gap : value - gap;
  }
  return std::nextafter(static_cast<double>(value), above ? HUGE_VAL : -HUGE_VAL);
}

std::optional<Step> as_step(Number value) {
  if (value <= 0 || value > kMaxStepDigits) return std::nullopt;
  const Digits digits(value);
  if (digits.fraction.size() > kMaxStepDecimals) return std::nullopt;
  const long long all = std::stoll(digits.whole + digits.fraction);
  if (all > kMaxStepDigits) return std::nullopt;
  return Step{static_cast<int>(all), static_cast<int>(digits.fraction.size())};
}

Dfa numbers_within(const NumberLimits& limits, bool fractions) {
  Dfa dfa = spellings(limits, fractions);
  if (limits.min) dfa = intersection(dfa, beyond(*limits.min, true));
  if (limits.max) dfa = intersection(dfa, beyond(*limits.max, false));
  for (const Step step : limits.steps) dfa = intersection(dfa, multiples(step));
  return dfa;
}

}  // namespace sluice::text::grammar

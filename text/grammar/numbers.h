// The spellings of numbers within bounds.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "text/grammar/automaton.h"

namespace sluice::text::grammar {

// Holds any double, and any integer of 64 bits.
using Number = long double;

// digits / 10^decimals
struct Step {
  int digits = 1;
  int decimals = 0;

  auto operator<=>(const Step&) const = default;
};

struct NumberLimits {
  std::optional<Number> min;  // both inclusive
  std::optional<Number> max;
  std::vector<Step> steps;    // it is a multiple of each
  std::optional<Dfa> values;  // it is one of these, each spelled by decimal()

  void narrow(const NumberLimits& other);
  auto operator<=>(const NumberLimits&) const = default;
};

// With no exponent, and no more digits than it takes to read the number back.
std::string decimal(Number value);

// The nearest number above, or below, that a JSON reader tells from `value`.
Number next_number(Number value, bool above);

// Nothing if the automaton for its multiples would be too large.
std::optional<Step> as_step(Number value);

// The digits are bounded, so that a number always ends. Only an unlimited one may have an exponent.
Dfa numbers_within(const NumberLimits& limits, bool fractions);

}  // namespace sluice::text::grammar

#include "base/exact_math.h"

#include <array>
#include <cmath>
#include <cstdint>
#include <numbers>

namespace sluice::exact {
namespace {

constexpr int kTerms = 18;
constexpr std::array<double, kTerms> kInverseFactorials = [] {
  std::array<double, kTerms> values{1};
  for (int n = 1; n < kTerms; ++n) values[n] = values[n - 1] / n;
  return values;
}();

// The sum of x^i / (first + i * step)!, from which exp, sin and cos follow near zero.
double taylor(double x, int first, int step) {
  double sum = 0;
  for (int n = kTerms - step + first; n >= first; n -= step) sum = sum * x + kInverseFactorials[n];
  return sum;
}

// A constant in two parts. `high` has 24 bits, so its product with a whole number is exact.
struct Split {
  double high;
  double low;

  double subtract_from(double x, double times) const { return x - times * high - times * low; }
};
constexpr Split kLn2{0x1.62e43p-1, -0x1.05c610ca86c39p-29};
constexpr Split kHalfPi{0x1.921fb6p+0, -0x1.777a5cf72cecep-25};

}  // namespace

double exp(double x) {
  const double doublings = std::floor(x * std::numbers::log2e + 0.5);
  return std::ldexp(taylor(kLn2.subtract_from(x, doublings), 0, 1), static_cast<int>(doublings));
}

double log(double x) {
  int exponent = 0;
  double mantissa = std::frexp(x, &exponent);
  if (mantissa < std::numbers::sqrt2 / 2) {
    mantissa *= 2;
    --exponent;
  }
  // log m = 2 atanh(z), and |z| < 0.172.
  const double z = (mantissa - 1) / (mantissa + 1);
  double sum = 0;
  for (int n = 21; n >= 1; n -= 2) sum = sum * z * z + 1.0 / n;
  return 2 * z * sum + exponent * std::numbers::ln2;
}

double pow(double base, double exponent) { return exp(exponent * log(base)); }

SinCos sincos(double x) {
  const double quadrants = std::floor(x * (2 / std::numbers::pi) + 0.5);
  const double angle = kHalfPi.subtract_from(x, quadrants);
  const double sine = angle * taylor(-angle * angle, 1, 2);
  const double cosine = taylor(-angle * angle, 0, 2);
  switch (static_cast<std::int64_t>(quadrants) & 3) {
    case 0: return {sine, cosine};
    case 1: return {cosine, -sine};
    case 2: return {-sine, -cosine};
    default: return {-cosine, sine};
  }
}

}  // namespace sluice::exact

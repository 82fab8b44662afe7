// Elementary functions that give the same bits on every machine, which libm does not promise.
// They use only IEEE arithmetic, and are accurate to about 1e-15.
#pragma once

namespace sluice::exact {

double exp(double x);                      // |x| < 700
double log(double x);                      // x > 0
double pow(double base, double exponent);  // base > 0

struct SinCos {
  double sin;
  double cos;
};
SinCos sincos(double x);  // |x| < 1e8

}  // namespace sluice::exact

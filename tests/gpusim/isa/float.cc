// f32 and f64 arithmetic. Approximate instructions get the host's accurate result, so the error
// that hardware adds to them does not show here.
#include <cmath>

#include "tests/gpusim/isa/opcodes.h"
#include "tests/gpusim/isa/rounding.h"
#include "tests/gpusim/isa/types.h"

namespace sim {
namespace {

// div.approx multiplies by a reciprocal, which is zero where it would be subnormal.
float divide_roughly(float a, float b) {
  return canonical(std::fabs(b) > 0x1p126F ? a * std::copysign(0.0F, b) : a / b);
}

// rcp.approx.ftz.f64 and rsqrt.approx.ftz.f64 read and write only the upper word.
double upper_word(double a) {
  const double flushed = std::fabs(a) < 0x1p-1022 ? std::copysign(0.0, a) : a;
  return std::bit_cast<double>(std::bit_cast<U64>(flushed) >> 32 << 32);
}

template <class T>
Lanewise rounded(std::string_view opcode) {
  if (opcode == "add") return lanewise([](T a, T b) { return canonical(a + b); });
  if (opcode == "sub") return lanewise([](T a, T b) { return canonical(a - b); });
  if (opcode == "mul") return lanewise([](T a, T b) { return canonical(a * b); });
  if (opcode == "div") return lanewise([](T a, T b) { return canonical(a / b); });
  if (opcode == "rcp") return lanewise([](T a) { return canonical(1 / a); });
  if (opcode == "sqrt") return lanewise([](T a) { return canonical(std::sqrt(a)); });
  if (opcode == "fma" || opcode == "mad") {
    return lanewise([](T a, T b, T c) { return canonical(std::fma(a, b, c)); });
  }
  return {};
}

template <class T>
Lanewise exact(std::string_view opcode) {
  if (opcode == "neg") return lanewise([](T a) { return -a; });
  if (opcode == "abs") return lanewise([](T a) { return std::fabs(a); });
  if (opcode == "min") return lanewise([](T a, T b) { return extreme<false>(a, b); });
  if (opcode == "max") return lanewise([](T a, T b) { return extreme<true>(a, b); });
  if (opcode == "copysign") return lanewise([](T a, T b) { return std::copysign(b, a); });
  return {};
}

template <class T>
Lanewise approximate(std::string_view opcode) {
  if (opcode == "rsqrt") return lanewise([](T a) { return canonical(1 / std::sqrt(a)); });
  if (opcode == "rcp" || opcode == "sqrt") return rounded<T>(opcode);
  if constexpr (std::is_same_v<T, float>) {
    if (opcode == "ex2") return lanewise([](T a) { return canonical(std::exp2(a)); });
    if (opcode == "lg2") return lanewise([](T a) { return canonical(std::log2(a)); });
    if (opcode == "sin") return lanewise([](T a) { return canonical(std::sin(a)); });
    if (opcode == "cos") return lanewise([](T a) { return canonical(std::cos(a)); });
    if (opcode == "tanh") return lanewise([](T a) { return canonical(std::tanh(a)); });
    if (opcode == "div") return lanewise([](T a, T b) { return divide_roughly(a, b); });
  }
  return {};
}

template <class T>
Lanewise choose(Decoder& d) {
  if (d.take("approx")) return approximate<T>(d.opcode());
  const Lanewise function = rounded<T>(d.opcode());
  if (function.execute == nullptr) return exact<T>(d.opcode());
  if (d.opcode() != "div" || !d.take("full")) d.round(take_rounding(d));
  return function;
}

}  // namespace

bool decode_float(Decoder& d) {
  const Type type = d.take_type();
  const Lanewise function = with_float(type, [&]<class T>() { return choose<T>(d); });
  if (function.execute == nullptr) return false;
  if (d.take("ftz")) {
    const Lanewise filter =
        type == Type::kF32 ? flushing() : lanewise([](double a) { return upper_word(a); });
    d.filter_sources(filter);
    d.filter_result(filter);
  }
  if (type == Type::kF32 && d.take("sat")) d.filter_result(saturating<float>());
  d.apply(function);
  return true;
}

}  // namespace sim

// cvt, as a chain of simple steps.
#include <cmath>
#include <limits>

#include "tests/gpusim/isa/opcodes.h"
#include "tests/gpusim/isa/rounding.h"
#include "tests/gpusim/isa/types.h"

namespace sim {
namespace {

using Steps = std::vector<Lanewise>;

template <class From, class To>
To to_integer(From value) {
  using Limits = std::numeric_limits<To>;
  if (std::isnan(value)) {
    return sizeof(From) == 8 || sizeof(To) == 8 ? static_cast<To>(U64{1} << (8 * sizeof(To) - 1))
                                                : 0;
  }
  if (value <= static_cast<From>(Limits::min())) return Limits::min();
  return value >= static_cast<From>(Limits::max()) ? Limits::max() : static_cast<To>(value);
}

template <class Visit>
Lanewise with_exact_integer(Type type, Visit visit) {
  switch (type) {
    case Type::kU8: return visit.template operator()<U8>();
    case Type::kS8: return visit.template operator()<S8>();
    case Type::kU16: return visit.template operator()<U16>();
    case Type::kS16: return visit.template operator()<S16>();
    default: return with_integer(type, visit);
  }
}

void between_integers(Decoder& d, Type to, Type from, Steps& steps) {
  const bool wide = size_of(from) == 8;
  if (d.take("sat") && to != from) {
    if (!wide) steps.push_back(widening(is_signed(from)));
    if (from == Type::kU64) {
      steps.push_back(lanewise([](S64 a) { return a < 0 ? std::numeric_limits<S64>::max() : a; }));
    }
    steps.push_back(with_exact_integer(to, []<class To>() {
      return lanewise([](S64 a) -> To {
        using Limits = std::numeric_limits<To>;
        if (std::cmp_less(a, Limits::min())) return Limits::min();
        return std::cmp_greater(a, Limits::max()) ? Limits::max() : static_cast<To>(a);
      });
    }));
    return;
  }
  if (wide && size_of(to) < 8) steps.push_back(truncation());
  if (!wide && size_of(to) == 8) steps.push_back(widening(is_signed(from)));
  if (size_of(to) < 4) steps.push_back(extension_of(to));
}

template <class T>
void round_to_integer(Decoder& d, Steps& steps) {
  switch (d.take_any({"rni", "rzi", "rmi", "rpi"})) {
    case 0: steps.push_back(lanewise([](T a) { return std::nearbyint(a); })); break;
    case 1: steps.push_back(lanewise([](T a) { return std::trunc(a); })); break;
    case 2: steps.push_back(lanewise([](T a) { return std::floor(a); })); break;
    case 3: steps.push_back(lanewise([](T a) { return std::ceil(a); })); break;
    default: break;
  }
}

Lanewise to_double() {
  return lanewise([](float a) { return double{a}; });
}

void to_half(Type to, Type from, int rounding, Steps& steps) {
  const bool brain = to == Type::kBF16 || to == Type::kBF16x2;
  if (from == Type::kF64 || rounding != FE_TONEAREST) {
    if (from == Type::kF32) steps.push_back(to_double());
    steps.push_back(brain ? lanewise([](double a) { return round_to_half<true>(a); })
                          : lanewise([](double a) { return round_to_half<false>(a); }));
  }
  steps.push_back(brain ? lanewise([](float a) { return to_bf16(a); })
                        : lanewise([](float a) { return to_f16(a); }));
}

// `from` is f32 or f64 by now.
void between_floats(Decoder& d, Type to, Type from, int rounding, Steps& steps) {
  if (d.take("sat")) steps.push_back(with_float(from, []<class T>() { return saturating<T>(); }));
  if (from == Type::kF32 && d.take("relu")) {
    steps.push_back(lanewise([](float a) { return a < 0 ? 0 : a; }));
  }
  if (is_half(to)) {
    to_half(to, from, rounding, steps);
  } else if (to != from) {
    steps.push_back(to == Type::kF64 ? to_double()
                                     : lanewise([](double a) { return static_cast<float>(a); }));
  }
}

void from_float(Decoder& d, Type to, Type from, int rounding, Steps& steps) {
  if (is_half(from)) {
    require_type(from, {Type::kF16, Type::kBF16});
    steps.push_back(from == Type::kF16 ? lanewise([](U32 a) { return from_f16(a); })
                                       : lanewise([](U32 a) { return from_bf16(a); }));
    from = Type::kF32;
  }
  const bool flushes = d.take("ftz");
  if (flushes && from == Type::kF32) steps.push_back(flushing());
  with_float(from, [&]<class From>() {
    round_to_integer<From>(d, steps);
    if (!is_integer(to)) return between_floats(d, to, from, rounding, steps);
    d.take("sat");  // implied
    steps.push_back(with_exact_integer(
        to, []<class To>() { return lanewise([](From a) { return to_integer<From, To>(a); }); }));
  });
  if (flushes && to == Type::kF32) steps.push_back(flushing());
}

Steps plan(Decoder& d, Type to, Type from) {
  Steps steps;
  const int rounding = take_rounding(d);
  d.round(rounding);
  if (!is_integer(from)) {
    from_float(d, to, from, rounding, steps);
    return steps;
  }

  if (size_of(from) < 4) steps.push_back(extension_of(from));
  if (is_integer(to)) {
    between_integers(d, to, from, steps);
    return steps;
  }
  const Type through = to == Type::kF32 ? Type::kF32 : Type::kF64;
  steps.push_back(with_float(through, [&]<class To>() {
    return with_integer(from, []<class From>() {
      // The host's conversion of an unsigned zero may subtract, which rounds down to -0.
      return lanewise([](From a) { return a == 0 ? 0 : static_cast<To>(a); });
    });
  }));
  between_floats(d, to, through, rounding, steps);
  return steps;
}

}  // namespace

bool decode_convert(Decoder& d) {
  if (d.opcode() != "cvt") return false;
  if (d.take("e4m3x2")) {
    d.require("rn");
    d.require("f16x2");
    d.apply(lanewise([](U16 a) { return to_f16(from_e4m3(a >> 8)) << 16 | to_f16(from_e4m3(a)); }));
    return true;
  }
  const Type to = d.take_type();
  const Type from = d.take_type();
  const bool pair = to == Type::kF16x2 || to == Type::kBF16x2;
  d.expect_operands(pair ? 3 : 2);

  Steps steps = plan(d, to, from);
  Lanewise last = copying(size_of(to));
  if (pair) {
    last = lanewise([](U32 upper, U32 lower) { return upper << 16 | lower; });
  } else if (!steps.empty()) {
    last = steps.back();
    steps.pop_back();
  }
  Decoder::Registers values;
  for (std::size_t i = 1; i < d.operand_count(); ++i) {
    values.push_back(d.source(i, size_of(from)));
    for (const Lanewise& step : steps) values.back() = d.compute(step, {values.back()});
  }
  d.emit(last.execute, {d.result(d.operand(0), size_of(to), is_signed(to))}, values);
  return true;
}

}  // namespace sim

// setp, set, testp and selp.
#include <cmath>

#include "tests/gpusim/isa/opcodes.h"
#include "tests/gpusim/isa/rounding.h"
#include "tests/gpusim/isa/types.h"

namespace sim {
namespace {

// A comparison is the set of outcomes for which it holds.
constexpr U32 kLess = 1;
constexpr U32 kEqual = 2;
constexpr U32 kGreater = 4;
constexpr U32 kUnordered = 8;

U32 take_outcomes(Decoder& d, Type type) {
  if (is_integer(type) && !is_signed(type)) {
    constexpr std::array kUnsigned{kLess, kLess | kEqual, kGreater, kGreater | kEqual};
    if (const int i = d.take_any({"lo", "ls", "hi", "hs"}); i >= 0) return kUnsigned[i];
  }
  // In the order of their sets, from 1.
  return 1 + d.require_any({"lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ", "leu",
                            "gtu", "neu", "geu"});
}

template <class T>
Lanewise comparison() {
  return lanewise([](T a, T b, U32 outcomes) -> U32 {
    const U32 tail = std::is_floating_point_v<T> && !(a > b) ? kUnordered : kGreater;
    const U32 outcome = a < b ? kLess : a == b ? kEqual : tail;
    return (outcome & outcomes) != 0 ? 1 : 0;
  });
}

// What brings an operand to a type that can be compared. May be empty.
Lanewise preparation(Decoder& d, Type type) {
  if (type == Type::kF16) return lanewise([](U32 a) { return from_f16(a); });
  if (type == Type::kBF16) return lanewise([](U32 a) { return from_bf16(a); });
  if (type == Type::kF32 && d.take("ftz")) return flushing();
  return size_of(type) < 4 ? extension_of(type) : Lanewise{};
}

void emit_comparison(Decoder& d, Type type, Register target) {
  const Lanewise prepare = preparation(d, type);
  Decoder::Registers sources;
  for (const int i : {1, 2}) {
    const Register value = d.source(i, size_of(type));
    sources.push_back(prepare.execute == nullptr ? value : d.compute(prepare, {value}));
  }
  sources.push_back(d.constant(take_outcomes(d, type)));

  const auto compare = []<class T>() { return comparison<T>(); };
  if (type == Type::kF16 || type == Type::kBF16) type = Type::kF32;
  const Lanewise function =
      is_integer(type) ? with_integer(type, compare) : with_float(type, compare);
  d.emit(function.execute, {target}, sources);
}

// Takes .and, .or or .xor, which bring in a fourth operand. May be empty.
Lanewise take_combination(Decoder& d) {
  const int which = d.take_any({"and", "or", "xor"});
  d.expect_operands(which < 0 ? 3 : 4);
  if (which == 0) return lanewise([](U32 a, U32 b) { return a & b; });
  if (which == 1) return lanewise([](U32 a, U32 b) { return a | b; });
  return which == 2 ? lanewise([](U32 a, U32 b) { return a ^ b; }) : Lanewise{};
}

Lanewise selection(Type type) {
  return with_bits(type, []<class T>() {
    return lanewise([](T a, T b, U32 p) { return b ^ ((a ^ b) & -static_cast<T>(p & 1)); });
  });
}

void decode_setp(Decoder& d) {
  const Type type = d.take_type();
  const Lanewise combine = take_combination(d);
  const std::vector<Operand> targets = d.elements(0);
  if (combine.execute == nullptr && targets.size() == 1) {
    emit_comparison(d, type, d.result(targets[0], 4));
    return;
  }

  Register holds = d.temporary(4);
  emit_comparison(d, type, holds);
  Decoder::Registers values;
  for (std::size_t i = 0; i < targets.size(); ++i) {
    if (i == 1) holds = d.compute(lanewise([](U32 a) { return ~a; }), {holds});
    values.push_back(combine.execute == nullptr ? holds
                                                : d.compute(combine, {holds, d.source(3, 4)}));
  }
  for (std::size_t i = 0; i < targets.size(); ++i) {
    d.emit_helper(copying(4).execute, {d.result(targets[i], 4)}, {values[i]});
  }
}

void decode_set(Decoder& d) {
  const Type to = d.take_type();
  require_type(to, {Type::kU32, Type::kS32, Type::kF32});
  const Lanewise combine = take_combination(d);
  Register holds = d.temporary(4);
  emit_comparison(d, d.take_type(), holds);
  if (combine.execute != nullptr) holds = d.compute(combine, {holds, d.source(3, 4)});
  d.emit_helper(selection(to).execute, {d.result(0, 4)},
                {d.constant(to == Type::kF32 ? 0x3f800000 : ~0U), d.constant(0), holds});
}

template <class T>
Lanewise classification(Decoder& d) {
  switch (d.require_any({"finite", "infinite", "number", "notanumber"})) {
    case 0: return lanewise([](T a) { return std::isfinite(a); });
    case 1: return lanewise([](T a) { return std::isinf(a); });
    case 2: return lanewise([](T a) { return !std::isnan(a); });
    default: return lanewise([](T a) { return std::isnan(a); });
  }
}

}  // namespace

bool decode_compare(Decoder& d) {
  if (d.opcode() == "setp") {
    decode_setp(d);
  } else if (d.opcode() == "set") {
    decode_set(d);
  } else if (d.opcode() == "selp") {
    d.apply(selection(d.take_type()));
  } else if (d.opcode() == "testp") {
    d.apply(with_float(d.take_type(), [&]<class T>() { return classification<T>(d); }));
  } else {
    return false;
  }
  return true;
}

}  // namespace sim

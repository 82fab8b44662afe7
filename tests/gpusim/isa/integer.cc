// Integer arithmetic.
#include "tests/gpusim/decode/builder.h"
#include "tests/gpusim/isa/opcodes.h"
#include "tests/gpusim/isa/types.h"

namespace sim {
namespace {

__extension__ using U128 = unsigned __int128;
__extension__ using S128 = __int128;

template <class T>
using Doubled =
    std::conditional_t<sizeof(T) == 4, std::conditional_t<std::is_signed_v<T>, S64, U64>,
                       std::conditional_t<std::is_signed_v<T>, S128, U128>>;

template <class T>
T high_product(T a, T b) {
  return static_cast<T>(Doubled<T>{a} * b >> 8 * sizeof(T));
}

template <class T>
Lanewise wide_product(bool adds) {
  using Wide = Doubled<T>;
  if (adds) return lanewise([](T a, T b, Wide c) { return Wide{a} * b + c; });
  return lanewise([](T a, T b) { return Wide{a} * b; });
}

Lanewise product(Decoder& d, Type type, bool adds) {
  enum : U8 { kLow, kHigh, kWide };
  const int part = d.require_any({"lo", "hi", "wide"});
  if (part != kLow) extend_sources(d, type, 2);

  if (part == kLow || (part == kWide && size_of(type) == 2)) {
    return with_bits(type, [&]<class T>() {
      if (adds) return lanewise([](T a, T b, T c) { return a * b + c; });
      return lanewise([](T a, T b) { return a * b; });
    });
  }
  if (part == kWide) {
    require_type(type, {Type::kU32, Type::kS32});
    return is_signed(type) ? wide_product<S32>(adds) : wide_product<U32>(adds);
  }
  if (size_of(type) == 2) {
    if (adds) return lanewise([](U32 a, U32 b, U32 c) { return (a * b >> 16) + c; });
    return lanewise([](U32 a, U32 b) { return a * b >> 16; });
  }
  return with_integer(type, [&]<class T>() {
    if (adds) return lanewise([](T a, T b, T c) { return high_product(a, b) + c; });
    return lanewise([](T a, T b) { return high_product(a, b); });
  });
}

// PTX leaves division by zero to the machine. All ones is unlikely to pass for an answer.
template <class T>
T quotient(T a, T b) {
  if (b == 0) return static_cast<T>(-1);
  return std::is_signed_v<T> && b == static_cast<T>(-1) ? -a : a / b;
}

template <class T>
Lanewise with_sign(std::string_view opcode) {
  if (opcode == "min") return lanewise([](T a, T b) { return a < b ? a : b; });
  if (opcode == "max") return lanewise([](T a, T b) { return a < b ? b : a; });
  if (opcode == "div") return lanewise([](T a, T b) { return quotient(a, b); });
  if (opcode == "rem") {
    return lanewise([](T a, T b) { return b == 0 ? static_cast<T>(-1) : a - quotient(a, b) * b; });
  }
  if constexpr (std::is_signed_v<T>) {
    if (opcode == "abs") return lanewise([](T a) { return a < 0 ? -a : a; });
  }
  return {};
}

template <class T>
Lanewise without_sign(std::string_view opcode) {
  if (opcode == "add") return lanewise([](T a, T b) { return a + b; });
  if (opcode == "sub") return lanewise([](T a, T b) { return a - b; });
  if (opcode == "neg") return lanewise([](T a) { return -a; });
  return {};
}

// Operands: the result and the carry out; then two terms and the carry in. `mode` is 1 to subtract,
// and then the carries are borrows.
template <class T>
void add_with_carry(Warp& warp, const Instruction& instruction) {
  Lanes<T> results;
  Lanes<U32> carries;
  for (int lane = 0; lane < kLanes; ++lane) {
    const U128 a = warp.at<T>(instruction.operands[2])[lane];
    const U128 b = U128{warp.at<T>(instruction.operands[3])[lane]} +
                   (warp.at<U32>(instruction.operands[4])[lane] & 1);
    const U128 sum = instruction.mode != 0 ? a - b : a + b;
    results[lane] = sum;
    carries[lane] = sum >> 8 * sizeof(T);
  }
  warp.write(instruction.operands[0], results);
  warp.write(instruction.operands[1], carries);
}

bool decode_with_carry(Decoder& d, Type type) {
  const std::string_view stem = d.opcode().substr(0, 3);
  if (stem != "add" && stem != "sub" && stem != "mad") return false;
  const bool carries_in = d.opcode().substr(3) == "c";
  const bool carries_out = (carries_in || d.opcode() == stem) && d.take("cc");
  if (!carries_in && !carries_out) return false;

  require_type(type, {Type::kU32, Type::kS32, Type::kU64, Type::kS64});
  d.expect_operands(stem == "mad" ? 4 : 3);
  const int bytes = size_of(type);
  Register first = d.source(1, bytes);
  if (stem == "mad") first = d.compute(product(d, type, false), {first, d.source(2, bytes)});
  const Register flag = d.builder().carry_flag();
  d.emit(bytes == 8 ? add_with_carry<U64> : add_with_carry<U32>,
         {d.result(0, bytes), carries_out ? flag : d.temporary(4)},
         {first, d.source(d.operand_count() - 1, bytes), carries_in ? flag : d.constant(0)})
      .mode = stem == "sub" ? 1 : 0;
  return true;
}

}  // namespace

bool decode_integer(Decoder& d) {
  const std::string_view opcode = d.opcode();
  const Type type = d.take_type();
  if (decode_with_carry(d, type)) return true;
  Lanewise function = opcode == "mul" || opcode == "mad"
                          ? product(d, type, opcode == "mad")
                          : with_bits(type, [&]<class T>() { return without_sign<T>(opcode); });
  if (function.execute == nullptr) {
    extend_sources(d, type, 2);
    function = with_integer(type, [&]<class T>() { return with_sign<T>(opcode); });
  }
  if (function.execute == nullptr) return false;
  d.apply(function);
  return true;
}

}  // namespace sim

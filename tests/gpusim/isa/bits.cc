// Logic, shifts and bit fields.
#include <bit>

#include "tests/gpusim/isa/opcodes.h"
#include "tests/gpusim/isa/types.h"

namespace sim {
namespace {

template <class T>
constexpr U32 kBits = 8 * sizeof(T);

template <class T>
T low_bits(U32 count) {
  return count >= kBits<T> ? ~T{0} : (T{1} << count) - 1;
}

template <class T>
T shift_right(T a, U32 count) {
  const T most = kBits<T> - 1;
  if constexpr (std::is_signed_v<T>) {
    return a >> (count > most ? most : count);
  } else {
    return (a >> (count & most)) & -static_cast<T>(count <= most);
  }
}

template <class T>
T extract_field(T a, U32 position, U32 length) {
  position &= 0xff;
  length &= 0xff;
  using Unsigned = std::make_unsigned_t<T>;
  const auto mask = low_bits<Unsigned>(length);
  const Unsigned field = shift_right(a, position) & mask;
  const bool negative = std::is_signed_v<T> && (field & ~(mask >> 1)) != 0;
  return negative ? field | ~mask : field;
}

template <class T>
T insert_field(T field, T into, U32 position, U32 length) {
  position &= 0xff;
  if (position >= kBits<T>) return into;
  const T mask = low_bits<T>(length & 0xff) << position;
  return (into & ~mask) | (field << position & mask);
}

template <class T>
T reverse_bits(T a) {
  T reversed = 0;
  for (U32 i = 0; i < kBits<T>; ++i) reversed = reversed << 1 | (a >> i & 1);
  return reversed;
}

// Of the highest bit that is not a sign bit, or -1.
template <class T>
U32 highest_bit(T a) {
  if constexpr (std::is_signed_v<T>) a = a < 0 ? ~a : a;
  return std::bit_width(static_cast<std::make_unsigned_t<T>>(a)) - 1;
}

U32 permute(U32 a, U32 b, U32 selectors) {
  U32 result = 0;
#pragma GCC unroll 4
  for (U32 i = 0; i < 4; ++i) {
    const U32 selector = selectors >> 4 * i;
    const U32 byte = ((selector & 4) != 0 ? b : a) >> 8 * (selector & 3) & 0xff;
    result |= ((selector & 8) != 0 ? (byte >> 7) * 0xff : byte) << 8 * i;
  }
  return result;
}

U32 look_up(U32 a, U32 b, U32 c, U32 table) {
  U32 result = 0;
#pragma GCC unroll 8
  for (U32 row = 0; row < 8; ++row) {
    result |= -(table >> row & 1) & ((row & 4) != 0 ? a : ~a) & ((row & 2) != 0 ? b : ~b) &
              ((row & 1) != 0 ? c : ~c);
  }
  return result;
}

Lanewise funnel_shift(Decoder& d) {
  const bool left = d.require_any({"r", "l"}) == 1;
  if (d.require_any({"wrap", "clamp"}) == 0) {
    return left
               ? lanewise([](U32 a, U32 b, U32 n) { return b << n % 32 | a >> 1 >> (31 - n % 32); })
               : lanewise(
                     [](U32 a, U32 b, U32 n) { return a >> n % 32 | b << 1 << (31 - n % 32); });
  }
  if (left) {
    return lanewise([](U32 a, U32 b, U32 n) { return n > 31 ? a : b << n | a >> 1 >> (31 - n); });
  }
  return lanewise([](U32 a, U32 b, U32 n) { return n > 31 ? b : a >> n | b << 1 << (31 - n); });
}

Lanewise bit_mask(Decoder& d) {
  if (d.require_any({"wrap", "clamp"}) == 0) {
    return lanewise([](U32 at, U32 length) { return low_bits<U32>(length % 32) << at % 32; });
  }
  return lanewise([](U32 at, U32 length) { return at > 31 ? 0 : low_bits<U32>(length) << at; });
}

template <class T>
Lanewise without_sign(std::string_view opcode) {
  if (opcode == "and") return lanewise([](T a, T b) { return a & b; });
  if (opcode == "or") return lanewise([](T a, T b) { return a | b; });
  if (opcode == "xor") return lanewise([](T a, T b) { return a ^ b; });
  if (opcode == "not") return lanewise([](T a) { return ~a; });
  if (opcode == "popc") return lanewise([](T a) -> U32 { return std::popcount(a); });
  if (opcode == "clz") return lanewise([](T a) -> U32 { return std::countl_zero(a); });
  if (opcode == "brev") return lanewise([](T a) { return reverse_bits(a); });
  if (opcode == "shl") {
    return lanewise([](T a, U32 n) { return a << n % kBits<T> & -static_cast<T>(n < kBits<T>); });
  }
  if (opcode == "bfi") {
    return lanewise([](T a, T b, U32 at, U32 length) { return insert_field(a, b, at, length); });
  }
  return {};
}

template <class T>
Lanewise with_sign(Decoder& d) {
  if (d.opcode() == "shr") return lanewise([](T a, U32 n) { return shift_right(a, n); });
  if (d.opcode() == "bfe") {
    return lanewise([](T a, U32 at, U32 length) { return extract_field(a, at, length); });
  }
  if (d.opcode() != "bfind") return {};
  if (d.take("shiftamt")) {
    d.filter_result(
        lanewise([](U32 found) { return found == ~0U ? found : kBits<T> - 1 - found; }));
  }
  return lanewise([](T a) { return highest_bit(a); });
}

Lanewise choose(Decoder& d, Type type) {
  if (d.opcode() == "shf") return funnel_shift(d);
  if (d.opcode() == "bmsk") return bit_mask(d);
  if (d.opcode() == "prmt") return lanewise([](U32 a, U32 b, U32 c) { return permute(a, b, c); });
  if (d.opcode() == "lop3") {
    return lanewise([](U32 a, U32 b, U32 c, U32 table) { return look_up(a, b, c, table); });
  }
  if (d.opcode() == "shr") extend_sources(d, type, 1);
  const Lanewise function = with_bits(type, [&]<class T>() { return without_sign<T>(d.opcode()); });
  if (function.execute != nullptr) return function;
  return with_integer(type, [&]<class T>() { return with_sign<T>(d); });
}

}  // namespace

bool decode_bits(Decoder& d) {
  const std::optional<Type> type = d.peek_type();
  const Lanewise function = type ? choose(d, *type) : Lanewise{};
  if (function.execute == nullptr) return false;
  d.take_type();
  d.apply(function);
  return true;
}

}  // namespace sim

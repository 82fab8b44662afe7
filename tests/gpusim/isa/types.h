// From a PTX type to the C++ type that computes it.
#pragma once

#include "tests/gpusim/decode/decoder.h"

namespace sim {

// Calls visit.operator()<T>() with U32 or U64, for work whose low bits ignore sign and high bits.
template <class Visit>
auto with_bits(Type type, Visit visit) {
  return size_of(type) == 8 ? visit.template operator()<U64>() : visit.template operator()<U32>();
}

// The same with the type's sign. Narrower integers must first be extended to 32 bits.
template <class Visit>
auto with_integer(Type type, Visit visit) {
  if (!is_signed(type)) return with_bits(type, visit);
  return size_of(type) == 8 ? visit.template operator()<S64>() : visit.template operator()<S32>();
}

template <class Visit>
auto with_float(Type type, Visit visit) {
  if (type == Type::kF32) return visit.template operator()<float>();
  if (type != Type::kF64) unsupported("unknown form, for this type");
  return visit.template operator()<double>();
}

// Makes apply() extend its first `count` sources, if they are narrow.
inline void extend_sources(Decoder& d, Type type, int count) {
  if (size_of(type) < 4) d.filter_sources(extension_of(type), count);
}

inline void require_type(Type type, std::initializer_list<Type> allowed) {
  for (const Type each : allowed) {
    if (type == each) return;
  }
  unsupported("unknown form, for this type");
}

}  // namespace sim

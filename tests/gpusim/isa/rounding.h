#pragma once

#include <array>
#include <cfenv>

#include "tests/gpusim/decode/decoder.h"
#include "tests/gpusim/isa/floats.h"

namespace sim {

// Takes .rn, .rz, .rm or .rp, and returns <cfenv>'s name for it. With none, the nearest.
inline int take_rounding(Decoder& d) {
  constexpr std::array kModes{FE_TONEAREST, FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  return kModes[d.take_any({"rn", "rz", "rm", "rp"}) + 1];
}

inline Lanewise flushing() {
  return lanewise([](float a) { return flush_to_zero(a); });
}

template <class T>
Lanewise saturating() {
  return lanewise([](T a) { return saturate(a); });
}

}  // namespace sim

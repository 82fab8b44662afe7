#include "kernels/cpu/routines.h"

#include <sys/auxv.h>

#include <vector>

namespace sluice::kernels::cpu {

namespace avx512 {
extern const Routines kRoutines;
}
namespace avx512bw {
extern const Routines kRoutines;
}
namespace avx2 {
extern const Routines kRoutines;
}
namespace neon {
extern const Routines kRoutines;
}
namespace portable {
extern const Routines kRoutines;
}

std::span<const Routines* const> supported_routines() {
  static const std::vector<const Routines*> supported = [] {
    std::vector<const Routines*> found;
#if defined(__x86_64__)
    const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                          __builtin_cpu_supports("f16c");
    const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512f") &&
                            __builtin_cpu_supports("avx512dq") &&
                            __builtin_cpu_supports("avx512bw");
    if (has_avx512 && __builtin_cpu_supports("avx512vnni")) found.push_back(&avx512::kRoutines);
    if (has_avx512) found.push_back(&avx512bw::kRoutines);
    if (has_avx2) found.push_back(&avx2::kRoutines);
#elif defined(__aarch64__)
    if ((::getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) found.push_back(&neon::kRoutines);
#endif
    found.push_back(&portable::kRoutines);
    return found;
  }();
  return supported;
}

}  // namespace sluice::kernels::cpu

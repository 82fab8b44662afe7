#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "tests/gpusim/gpusim.h"
#include "tests/gpusim/machine/memory.h"
#include "tests/gpusim/machine/program.h"

namespace sim {

struct Extent {
  std::uint64_t count() const { return std::uint64_t{size[0]} * size[1] * size[2]; }
  // The coordinate along `axis` of the element with the given number.
  std::uint32_t coordinate(std::uint64_t number, std::uint64_t axis) const {
    for (std::uint64_t i = 0; i < axis; ++i) number /= size[i];
    return static_cast<std::uint32_t>(number % size[axis]);
  }

  std::array<std::uint32_t, 3> size;
};

struct Launch {
  std::string_view name;
  const Program* program = nullptr;
  Extent grid{};
  Extent block{};
  std::uint32_t dynamic_shared_bytes = 0;
  std::vector<std::byte> parameters;
  int device = 0;
  bool overlaps = false;  // may start before the kernel ahead of it has ended

  Memory* memory = nullptr;
  bool skews_wgmma = false;  // it rounds otherwise than mma
  std::uint64_t seed = 0;
  int host_threads = 1;
  bool checks = true;

  // Set by execute().
  std::uint64_t first_block = 0;      // blocks are numbered through all launches, from 1
  bool waited = false;                // for that kernel, in any thread
  std::vector<std::uint32_t> fenced;  // by block and warp: writes before this time are visible
};

struct KernelCounts {
  GpusimCounts whole{};  // what no instruction owns: launches and unique bytes
  std::vector<GpusimCounts> sites;
};

// Runs every block and adds to `counts`. Throws a Fault that says where it happened. One at a time.
void execute(Launch& launch, KernelCounts& counts);

}  // namespace sim

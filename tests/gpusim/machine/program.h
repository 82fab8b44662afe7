// A kernel, decoded: calls are inlined, names are gone, and each instruction points at the function
// that executes it for a whole warp.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tests/gpusim/machine/lanes.h"
#include "tests/gpusim/ptx/syntax.h"

namespace sim {

// A register's number while decoding, and then its byte offset in a warp's register file. It holds
// 32 lanes of 64 bits (wide) or of 32. Bits above a narrower value, such as a predicate's one,
// are arbitrary.
using Register = std::uint32_t;
inline constexpr Register kNoRegister = 0xffffffff;

// Shared addresses start here, so that a null one faults.
inline constexpr std::uint32_t kSharedStart = 1024;

// A generic address is a global one, or an offset into one of these windows.
constexpr std::uint64_t window_of(Space space) {
  if (space < Space::kShared) return 0;
  return (std::uint64_t{0xf0} + static_cast<std::uint64_t>(space)) << 48;
}

struct Warp;
struct Instruction;
using Handler = void (*)(Warp&, const Instruction&);

enum class Flow : std::uint8_t { kNext, kBranch, kExit };

struct Instruction {
  Handler execute = nullptr;
  std::vector<Register> operands;  // results first
  std::int64_t immediate = 0;      // an address's offset, or a branch's target
  std::uint32_t mode = 0;          // the handler's own
  Register guard = kNoRegister;
  Register members = kNoRegister;  // holds the lanes that must all be here before any goes on
  std::uint32_t site = 0;
  std::uint32_t rank = 0;  // of lanes that have diverged, those at the lowest rank run first
  std::uint16_t results = 0;
  Flow flow = Flow::kNext;
  Space space = Space::kGeneric;
  bool guard_negated = false;
  bool starts_block = false;
  bool meets_anywhere = false;  // members may wait at different instructions of this kind
};

// Where an instruction came from. One PTX statement may become several, and only one is counted.
struct Origin {
  enum class Role : std::uint8_t { kHelper, kPlain, kReported };

  const Statement* statement = nullptr;
  Role role = Role::kHelper;
  int loop_depth = 0;
};

// Instructions that are counted together. The first is for helpers, and is never read.
struct Site {
  SourceLine source;
  int loop_depth = 0;
  std::string_view opcode;  // empty for all that are not reported one by one
};

// A register that is filled before the kernel starts.
struct Preset {
  enum class Kind : std::uint8_t {
    kConstant,
    kDynamicShared,  // `value` bytes into it
    kThreadIndex,    // this and the next three along the axis `value`
    kBlockSize,
    kBlockIndex,
    kGridSize,
    kLane,
    kLaneMask,  // bits 0, 1 and 2 of `value` select lower lanes, this one and higher ones
    kDynamicSharedBytes,
  };

  Kind kind;
  std::uint64_t value;
  bool wide;
  Register target;
};

struct Program {
  struct Parameter {
    std::uint32_t offset;
    std::uint32_t bytes;
  };

  const Module* module = nullptr;
  std::vector<Instruction> code;
  std::vector<Origin> origins;  // one for each instruction
  std::vector<Site> sites;
  std::vector<Preset> presets;
  std::vector<Parameter> parameters;
  std::uint32_t parameter_bytes = 0;
  std::uint32_t register_bytes = 0;       // per warp
  std::uint32_t local_bytes = 0;          // per thread
  std::uint32_t static_shared_bytes = 0;  // up to where dynamic shared memory starts
  std::uint64_t max_threads = 0;
};

// The name of a source file without its folder, or "?".
std::string_view file_name(const Module& module, SourceLine source);
// A statement's text on one line.
std::string quote(const Statement& statement);

}  // namespace sim

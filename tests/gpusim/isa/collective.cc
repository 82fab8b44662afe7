// Instructions in which the lanes of a warp exchange values.
#include "tests/gpusim/isa/opcodes.h"
#include "tests/gpusim/isa/types.h"

namespace sim {
namespace {

// Each lane's group, after checking that the lane is in it and that all of it is here.
Lanes<LaneMask> groups_of(const Warp& warp, const Instruction& instruction) {
  Lanes<LaneMask> groups = warp.at<LaneMask>(instruction.members);
  LaneMask common = kAllLanes;
  for (const LaneMask group : groups) common &= group;
  if (common == kAllLanes && warp.active == kAllLanes) return groups;

  for (const int lane : LanesOf(warp.active)) {
    groups[lane] &= warp.live;
    if ((groups[lane] & bit(lane)) == 0 || (groups[lane] & ~warp.active) != 0) {
      fail(FaultKind::kOther, lane, "divergence: the mask names lanes {:#010x}, and {:#010x} run",
           groups[lane], warp.active);
    }
  }
  return groups;
}

enum Shuffle : U8 { kUp, kDown, kButterfly, kIndex };

// Operands: the value and whether it is in range; then the input, the lane and the bounds.
template <Shuffle kKind>
void shuffle(Warp& warp, const Instruction& instruction) {
  const Lanes<LaneMask> groups = groups_of(warp, instruction);
  const Lanes<U32>& in = warp.at<U32>(instruction.operands[2]);
  const Lanes<S32>& selectors = warp.at<S32>(instruction.operands[3]);
  const Lanes<S32>& bounds = warp.at<S32>(instruction.operands[4]);
  Lanes<S32> sources;
  Lanes<U32> in_range;
  for (int lane = 0; lane < kLanes; ++lane) {
    const int b = selectors[lane] & 31;
    const int segment = bounds[lane] >> 8 & 31;
    const int limit = (lane & segment) | (bounds[lane] & 31 & ~segment);
    const int source = kKind == kUp          ? lane - b
                       : kKind == kDown      ? lane + b
                       : kKind == kButterfly ? lane ^ b
                                             : (lane & segment) | (b & ~segment);
    const bool valid = kKind == kUp ? source >= limit : source <= limit;
    in_range[lane] = valid ? 1 : 0;
    sources[lane] = valid ? source : lane;
  }
  // A lane outside the group gives an undefined value: here, poison.
  Lanes<U32> out;
  for (int lane = 0; lane < kLanes; ++lane) {
    out[lane] = in[sources[lane]] | ((groups[lane] >> sources[lane] & 1) - 1);
  }
  warp.write(instruction.operands[0], out);
  warp.write(instruction.operands[1], in_range);
}

enum Vote : U8 { kBallot, kAll, kAny, kUniform };

void vote(Warp& warp, const Instruction& instruction) {
  const Lanes<LaneMask> groups = groups_of(warp, instruction);
  const LaneMask holds = warp.true_lanes(instruction.operands[1]);
  Lanes<U32> out;
  for (int lane = 0; lane < kLanes; ++lane) {
    const LaneMask ayes = holds & groups[lane];
    const U32 all = ayes == groups[lane] ? 1 : 0;
    const U32 any = ayes != 0 ? 1 : 0;
    out[lane] = std::array{ayes, all, any, all | (any ^ 1)}[instruction.mode];
  }
  warp.write(instruction.operands[0], out);
}

// `mode` is 1 for match.all.
template <class T>
void match(Warp& warp, const Instruction& instruction) {
  const Lanes<LaneMask> groups = groups_of(warp, instruction);
  const Lanes<T>& in = warp.at<T>(instruction.operands[2]);
  Lanes<U32> peers{};
  Lanes<U32> all{};
  for (const int lane : LanesOf(warp.active)) {
    for (int other = 0; other < kLanes; ++other) peers[lane] |= U32{in[other] == in[lane]} << other;
    peers[lane] &= groups[lane];
    all[lane] = peers[lane] == groups[lane] ? 1 : 0;
    if (instruction.mode == 1 && all[lane] == 0) peers[lane] = 0;
  }
  warp.write(instruction.operands[0], peers);
  warp.write(instruction.operands[1], all);
}

// `mode` is the position in add, min, max, and, or, xor.
template <class T>
void reduce(Warp& warp, const Instruction& instruction) {
  const Lanes<LaneMask> groups = groups_of(warp, instruction);
  const Lanes<T>& in = warp.at<T>(instruction.operands[1]);
  Lanes<T> out{};
  for (const int lane : LanesOf(warp.active)) {
    const int first = std::countr_zero(groups[lane] | bit(kLanes - 1));
    T a = first == lane ? in[lane] : out[first];
    for (const int other : LanesOf(first == lane ? groups[lane] & ~bit(lane) : 0)) {
      const T b = in[other];
      a = std::array<T, 6>{
          a + b, a < b ? a : b, a < b ? b : a, a & b, a | b, a ^ b}[instruction.mode];
    }
    out[lane] = a;
  }
  warp.write(instruction.operands[0], out);
}

void elect(Warp& warp, const Instruction& instruction) {
  const Lanes<LaneMask> groups = groups_of(warp, instruction);
  Lanes<S32> leaders;
  Lanes<U32> leads;
  for (int lane = 0; lane < kLanes; ++lane) {
    leaders[lane] = std::countr_zero(groups[lane]);
    leads[lane] = leaders[lane] == lane ? 1 : 0;
  }
  warp.write(instruction.operands[0], leaders);
  warp.write(instruction.operands[1], leads);
}

// The last operand is the member mask. With two `results`, the second is an optional predicate.
void emit_collective(Decoder& d, Handler execute, int mode, std::size_t results,
                     const Decoder::Registers& sources) {
  d.require("sync");
  d.expect_operands(sources.size() + 2);
  const std::vector<Operand> named = d.elements(0);
  Decoder::Registers targets;
  for (std::size_t i = 0; i < results; ++i) {
    targets.push_back(i < named.size() ? d.result(named[i], 4) : d.temporary(4));
  }
  const Register members = d.source(sources.size() + 1, 4);
  Instruction& instruction = d.emit(execute, targets, sources);
  instruction.members = members;
  instruction.mode = mode;
}

}  // namespace

bool decode_collective(Decoder& d) {
  const std::string_view opcode = d.opcode();
  if (opcode == "shfl") {
    constexpr std::array<Handler, 4> kShuffles{shuffle<kUp>, shuffle<kDown>, shuffle<kButterfly>,
                                               shuffle<kIndex>};
    d.require("b32");
    emit_collective(d, kShuffles[d.require_any({"up", "down", "bfly", "idx"})], 0, 2,
                    {d.source(1, 4), d.source(2, 4), d.source(3, 4)});
  } else if (opcode == "vote") {
    const int kind = d.require_any({"ballot", "all", "any", "uni"});
    d.require(kind == kBallot ? "b32" : "pred");
    emit_collective(d, vote, kind, 1, {d.source(1, 4)});
  } else if (opcode == "match") {
    const int bytes = size_of(d.take_type());
    emit_collective(d, bytes == 8 ? match<U64> : match<U32>, d.require_any({"any", "all"}), 2,
                    {d.source(1, bytes)});
  } else if (opcode == "redux") {
    const Type type = d.take_type();
    require_type(type, {Type::kB32, Type::kU32, Type::kS32});
    emit_collective(d, is_signed(type) ? reduce<S32> : reduce<U32>,
                    d.require_any({"add", "min", "max", "and", "or", "xor"}), 1, {d.source(1, 4)});
  } else if (opcode == "elect") {
    emit_collective(d, elect, 0, 2, {});
  } else if (opcode == "activemask") {
    d.require("b32");
    const Handler active_mask = [](Warp& warp, const Instruction& instruction) {
      Lanes<LaneMask> masks;
      masks.fill(warp.active);
      warp.write(instruction.operands[0], masks);
    };
    d.emit(active_mask, {d.result(0, 4)}, {});
  } else {
    return false;
  }
  return true;
}

}  // namespace sim

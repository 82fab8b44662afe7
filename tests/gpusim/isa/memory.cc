// Loads, stores and fences.
#include "tests/gpusim/isa/opcodes.h"
#include "tests/gpusim/isa/ordering.h"
#include "tests/gpusim/isa/types.h"
#include "tests/gpusim/machine/block.h"

namespace sim {
namespace {

// In both, `mode` is the Use.
template <class T>
void load(Warp& warp, const Instruction& instruction) {
  const int count = instruction.results;
  const Access access(warp, address_of(instruction), warp.active, count * sizeof(T),
                      static_cast<Use>(instruction.mode));
  for (int i = 0; i < count; ++i) {
    auto& target = warp.at<detail::Stored<T>>(instruction.operands[i]);
    for (const int lane : LanesOf(warp.active)) {
      // NOLINTNEXTLINE(bugprone-signed-char-misuse): sign extension is the point
      target[lane] = reinterpret_cast<const T*>(access[lane])[i];
    }
  }
  access.check_races();
}

template <class T>
void store(Warp& warp, const Instruction& instruction) {
  const int count = static_cast<int>(instruction.operands.size()) - 1;
  const Access access(warp, address_of(instruction), warp.active, count * sizeof(T),
                      static_cast<Use>(instruction.mode));
  LaneMask changed = 0;
  for (int i = 0; i < count; ++i) {
    const auto& values = warp.at<detail::Stored<T>>(instruction.operands[i]);
    for (const int lane : LanesOf(warp.active)) {
      T& place = reinterpret_cast<T*>(access[lane])[i];
      const auto value = static_cast<T>(values[lane]);
      changed |= LaneMask{place != value} << lane;
      place = value;
    }
  }
  if (changed != 0) warp.block->note_progress();
  access.check_races(~changed);
}

Handler loader(Type type) {
  switch (size_of(type)) {
    case 1: return is_signed(type) ? load<S8> : load<U8>;
    case 2: return is_signed(type) ? load<S16> : load<U16>;
    case 4: return load<U32>;
    default: return load<U64>;
  }
}

Handler storer(Type type) {
  constexpr std::array<Handler, 4> kBySize{store<U8>, store<U16>, store<U32>, store<U64>};
  return kBySize[std::countr_zero(static_cast<U32>(size_of(type)))];
}

std::vector<Operand> take_vector(Decoder& d, std::size_t index, Type type) {
  const std::size_t count = std::size_t{1} << (d.take_any({"v2", "v4"}) + 1);
  std::vector<Operand> elements = d.elements(index);
  if (elements.size() != count || count * size_of(type) > 16) unsupported("unknown form of vector");
  return elements;
}

void decode_load(Decoder& d) {
  Use use = take_ordering(d).strong || d.take("cv") ? Use::kStrongRead : Use::kRead;
  if (d.take("nc") || d.opcode() == "ldu") use = Use::kReadOnlyRead;
  d.take_any({"ca", "cg", "cs", "lu"});
  d.expect_operands(2 + take_cache_hints(d));
  const Type type = d.take_type();
  const Access::Address address = d.address(1, d.take_space());
  Decoder::Registers results;
  for (const Operand& element : take_vector(d, 0, type)) {
    results.push_back(d.result(element, size_of(type), is_signed(type)));
  }
  emit_access(d, loader(type), results, {}, address).mode = static_cast<U32>(use);
}

void decode_store(Decoder& d) {
  const Ordering ordering = take_ordering(d);
  if (ordering.releases) emit_fence(d, ordering.whole_device, false);
  d.take_any({"wb", "cg", "cs", "wt"});
  d.expect_operands(2 + take_cache_hints(d));
  const Type type = d.take_type();
  const Access::Address address = d.address(0, d.take_space());
  Decoder::Registers sources;
  for (const Operand& element : take_vector(d, 1, type)) {
    sources.push_back(d.source(element, size_of(type)));
  }
  emit_access(d, storer(type), {}, sources, address).mode =
      static_cast<U32>(ordering.strong ? Use::kStrongWrite : Use::kWrite);
}

void decode_fence(Decoder& d) {
  const bool whole_device = take_ordering(d).whole_device;
  if (d.take("proxy")) {
    d.require("async");
    if (d.take_space() == Space::kGlobal) return d.emit_nothing();
    d.emit([](Warp& warp, const Instruction&) { warp.block->clocks.fence_proxy(warp.index); }, {},
           {});
  } else if (d.take("mbarrier_init")) {
    d.emit_nothing();
  } else {
    emit_fence(d, whole_device, true);
  }
}

}  // namespace

Ordering take_ordering(Decoder& d) {
  d.take("weak");
  const int semantics = d.take_any({"volatile", "relaxed", "acquire", "release", "acq_rel", "sc"});
  const int scope = d.take_any({"cta", "cluster", "gpu", "sys"});
  return {
      .strong = semantics >= 0, .releases = semantics >= 3, .whole_device = scope < 0 || scope > 1};
}

void emit_fence(Decoder& d, bool whole_device, bool is_main) {
  const Handler fence = [](Warp& warp, const Instruction& instruction) {
    warp.block->fence(warp, instruction.mode != 0);
  };
  (is_main ? d.emit(fence, {}, {}) : d.emit_helper(fence, {}, {})).mode = whole_device ? 1 : 0;
}

std::size_t take_cache_hints(Decoder& d) {
  d.take_any({"L1::evict_normal", "L1::evict_unchanged", "L1::evict_first", "L1::evict_last",
              "L1::no_allocate"});
  d.take_any({"L2::evict_normal", "L2::evict_first", "L2::evict_last"});
  d.take_any({"L2::64B", "L2::128B", "L2::256B"});
  return d.take("L2::cache_hint") ? 1 : 0;
}

Instruction& emit_access(Decoder& d, Handler execute, const Decoder::Registers& results,
                         Decoder::Registers sources, const Access::Address& address) {
  sources.push_back(address.base);
  const bool moves_data = address.space != Space::kParam && address.space != Space::kConst;
  Instruction& instruction =
      moves_data ? d.emit_reported(execute, results, sources) : d.emit(execute, results, sources);
  instruction.space = address.space;
  instruction.immediate = address.offset;
  return instruction;
}

bool decode_memory(Decoder& d) {
  const std::string_view opcode = d.opcode();
  if (opcode == "ld" || opcode == "ldu") {
    decode_load(d);
  } else if (opcode == "st") {
    decode_store(d);
  } else if (opcode == "membar") {
    emit_fence(d, d.require_any({"cta", "gl", "sys"}) != 0, true);
  } else if (opcode == "fence") {
    decode_fence(d);
  } else if (opcode == "prefetch") {
    d.take_space();
    d.take_any({"L1", "L2", "tensormap"});
    take_cache_hints(d);
    d.emit_nothing();
  } else if (opcode == "createpolicy") {
    d.require("fractional");
    take_cache_hints(d);
    d.require("b64");
    d.emit(copying(8).execute, {d.result(0, 8)}, {d.constant(0, 8)});
  } else {
    return false;
  }
  return true;
}

}  // namespace sim

#include "tests/gpusim/ptx/syntax.h"

#include <array>
#include <bit>

#include "tests/gpusim/fault.h"

namespace sim {
namespace {

struct TypeFacts {
  std::string_view name;
  int bytes;
};

// In the order of Type.
constexpr std::array<TypeFacts, 19> kTypes{{
    {"b8", 1},    {"b16", 2},    {"b32", 4}, {"b64", 8}, {"u8", 1},   {"u16", 2}, {"u32", 4},
    {"u64", 8},   {"s8", 1},     {"s16", 2}, {"s32", 4}, {"s64", 8},  {"f16", 2}, {"bf16", 2},
    {"f16x2", 4}, {"bf16x2", 4}, {"f32", 4}, {"f64", 8}, {"pred", 1},
}};

}  // namespace

std::optional<Type> type_named(std::string_view name) {
  for (std::size_t i = 0; i < kTypes.size(); ++i) {
    if (kTypes[i].name == name) return static_cast<Type>(i);
  }
  return std::nullopt;
}

int size_of(Type type) { return kTypes[static_cast<std::size_t>(type)].bytes; }

std::optional<Space> space_named(std::string_view name) {
  if (name == "global") return Space::kGlobal;
  if (name == "const") return Space::kConst;
  // Every cluster is one block.
  if (name == "shared" || name == "shared::cta" || name == "shared::cluster") return Space::kShared;
  if (name == "local") return Space::kLocal;
  if (name == "param") return Space::kParam;
  if (name == "reg") return Space::kRegister;
  return std::nullopt;
}

std::uint64_t literal_bits(const Operand& literal, int bytes) {
  switch (literal.kind) {
    case Operand::Kind::kInteger: return literal.value;
    case Operand::Kind::kF32:
      if (bytes != 8) return literal.value;
      return std::bit_cast<std::uint64_t>(
          double{std::bit_cast<float>(static_cast<std::uint32_t>(literal.value))});
    case Operand::Kind::kF64:
      if (bytes == 8) return literal.value;
      return std::bit_cast<std::uint32_t>(static_cast<float>(std::bit_cast<double>(literal.value)));
    default: unsupported("a number was expected");
  }
}

}  // namespace sim

// f16 and bf16 arithmetic, alone or in pairs: computed in double and rounded once.
#include <array>
#include <cmath>

#include "tests/gpusim/isa/floats.h"
#include "tests/gpusim/isa/opcodes.h"
#include "tests/gpusim/isa/types.h"

namespace sim {
namespace {

struct Operation {
  std::string_view opcode;
  std::string_view optional_modifier;
  std::size_t sources;
  double (*compute)(double, double);
};

constexpr std::array<Operation, 9> kOperations{{
    {"add", "rn", 2, [](double a, double b) { return a + b; }},
    {"sub", "rn", 2, [](double a, double b) { return a - b; }},
    {"mul", "rn", 2, [](double a, double b) { return a * b; }},
    {"neg", "", 1, [](double a, double) { return -a; }},
    {"abs", "", 1, [](double a, double) { return std::fabs(a); }},
    {"min", "", 2, [](double a, double b) { return extreme<false>(a, b); }},
    {"max", "", 2, [](double a, double b) { return extreme<true>(a, b); }},
    {"ex2", "approx", 1, [](double a, double) { return std::exp2(a); }},
    {"tanh", "approx", 1, [](double a, double) { return std::tanh(a); }},
}};

// Computes both halves. For a single value the upper one is arbitrary, as it may be.
template <bool kBrain>
void compute_pairs(Warp& warp, const Instruction& instruction) {
  const Operation& operation = kOperations[instruction.mode];
  for (const int lane : LanesOf(warp.active)) {
    U32 pair = 0;
    for (const int shift : {0, 16}) {
      std::array<double, 2> in{};
      for (std::size_t i = 0; i < operation.sources; ++i) {
        const U32 bits = warp.at<U32>(instruction.operands[i + 1])[lane] >> shift;
        in[i] = kBrain ? from_bf16(bits) : from_f16(bits);
      }
      const float value = round_to_half<kBrain>(operation.compute(in[0], in[1]));
      pair |= (kBrain ? to_bf16(value) : to_f16(value)) << shift;
    }
    warp.at<U32>(instruction.operands[0])[lane] = pair;
  }
}

// The same for fma, which decoding a quantized weight mostly consists of, in a form that
// vectorizes. Rounding to 14 bits, to odd, keeps all that rounding to either format depends on.
template <bool kBrain>
Lanewise fused_pairs() {
  return lanewise([](U32 a, U32 b, U32 c) {
    const auto half = [&](int shift) __attribute__((always_inline)) {
      constexpr U64 kDropped = (U64{1} << 39) - 1;
      const auto wide = [&](U32 pair) -> double {
        return kBrain ? from_bf16(pair >> shift) : from_f16(pair >> shift);
      };
      const auto bits = std::bit_cast<U64>(wide(a) * wide(b) + wide(c));
      const auto odd = std::bit_cast<double>((bits | ((bits & kDropped) + kDropped)) & ~kDropped);
      return kBrain ? to_bf16(static_cast<float>(odd)) : to_f16(static_cast<float>(odd));
    };
    return half(16) << 16 | half(0);
  });
}

}  // namespace

bool decode_half(Decoder& d) {
  const Type type = d.take_type();
  const bool brain = type == Type::kBF16 || type == Type::kBF16x2;
  if (d.opcode() == "fma") {
    d.require("rn");
    d.apply(brain ? fused_pairs<true>() : fused_pairs<false>());
    return true;
  }
  for (std::size_t i = 0; i < kOperations.size(); ++i) {
    const Operation& operation = kOperations[i];
    if (operation.opcode != d.opcode()) continue;
    d.take(operation.optional_modifier);
    d.expect_operands(operation.sources + 1);
    Decoder::Registers sources;
    for (std::size_t j = 1; j <= operation.sources; ++j) sources.push_back(d.source(j, 4));
    d.emit(brain ? compute_pairs<true> : compute_pairs<false>, {d.result(0, 4)}, sources).mode = i;
    return true;
  }
  return false;
}

}  // namespace sim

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
  double (*compute)(double, double, double);
};

constexpr std::array<Operation, 10> kOperations{{
    {"add", "rn", 2, [](double a, double b, double) { return a + b; }},
    {"sub", "rn", 2, [](double a, double b, double) { return a - b; }},
    {"mul", "rn", 2, [](double a, double b, double) { return a * b; }},
    {"fma", "rn", 3, [](double a, double b, double c) { return a * b + c; }},
    {"neg", "", 1, [](double a, double, double) { return -a; }},
    {"abs", "", 1, [](double a, double, double) { return std::fabs(a); }},
    {"min", "", 2, [](double a, double b, double) { return extreme<false>(a, b); }},
    {"max", "", 2, [](double a, double b, double) { return extreme<true>(a, b); }},
    {"ex2", "approx", 1, [](double a, double, double) { return std::exp2(a); }},
    {"tanh", "approx", 1, [](double a, double, double) { return std::tanh(a); }},
}};

// Computes both halves. For a single value the upper one is arbitrary, as it may be.
template <bool kBrain>
void compute_pairs(Warp& warp, const Instruction& instruction) {
  const Operation& operation = kOperations[instruction.mode];
  for (const int lane : LanesOf(warp.active)) {
    U32 pair = 0;
    for (const int shift : {0, 16}) {
      std::array<double, 3> in{};
      for (std::size_t i = 0; i < operation.sources; ++i) {
        const U32 bits = warp.at<U32>(instruction.operands[i + 1])[lane] >> shift;
        in[i] = kBrain ? from_bf16(bits) : from_f16(bits);
      }
      const float value = round_to_half<kBrain>(operation.compute(in[0], in[1], in[2]));
      pair |= (kBrain ? to_bf16(value) : to_f16(value)) << shift;
    }
    warp.at<U32>(instruction.operands[0])[lane] = pair;
  }
}

}  // namespace

bool decode_half(Decoder& d) {
  for (std::size_t i = 0; i < kOperations.size(); ++i) {
    const Operation& operation = kOperations[i];
    if (operation.opcode != d.opcode()) continue;
    const Type type = d.take_type();
    d.take(operation.optional_modifier);
    d.expect_operands(operation.sources + 1);
    Decoder::Registers sources;
    for (std::size_t j = 1; j <= operation.sources; ++j) sources.push_back(d.source(j, 4));
    const bool brain = type == Type::kBF16 || type == Type::kBF16x2;
    d.emit(brain ? compute_pairs<true> : compute_pairs<false>, {d.result(0, 4)}, sources).mode = i;
    return true;
  }
  return false;
}

}  // namespace sim

// PTX as written. Views point into the text, which lives in the program's own image.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

namespace sim {

enum class Type : std::uint8_t {
  kB8,
  kB16,
  kB32,
  kB64,
  kU8,
  kU16,
  kU32,
  kU64,
  kS8,
  kS16,
  kS32,
  kS64,
  kF16,
  kBF16,
  kF16x2,
  kBF16x2,
  kF32,
  kF64,
  kPred,
};

std::optional<Type> type_named(std::string_view name);
int size_of(Type type);

constexpr bool is_integer(Type type) { return type <= Type::kS64; }
constexpr bool is_signed(Type type) { return type >= Type::kS8 && type <= Type::kS64; }
constexpr bool is_half(Type type) { return type >= Type::kF16 && type <= Type::kBF16x2; }

enum class Space : std::uint8_t { kGeneric, kGlobal, kConst, kShared, kLocal, kParam, kRegister };

std::optional<Space> space_named(std::string_view name);

struct Operand {
  enum class Kind : std::uint8_t {
    kName,     // `name`, plus `value` if it names a variable
    kInteger,  // `value`
    kF32,      // the bits in `value`
    kF64,
    kVector,   // {items}
    kAddress,  // [items]
    kList,     // (items)
    kPair,     // items[0]|items[1]
  };

  Kind kind = Kind::kName;
  bool negated = false;
  std::string_view name;
  std::uint64_t value = 0;
  std::vector<Operand> items;
};

// The bits of a literal, as a value of `bytes`.
std::uint64_t literal_bits(const Operand& literal, int bytes);

struct Variable {
  std::uint64_t bytes() const { return elements * size_of(type); }

  std::string_view name;
  Space space = Space::kRegister;
  Type type = Type::kB8;
  int alignment = 1;
  std::uint64_t elements = 1;  // 0 for name[]
  int numbered = 0;            // N for name<N>
  std::vector<Operand> initial;
};

struct SourceLine {
  int file = 0;
  int line = 0;
};

struct Statement {
  enum class Kind : std::uint8_t { kInstruction, kLabel, kDeclaration, kOpenScope, kCloseScope };

  Kind kind = Kind::kInstruction;
  std::string_view name;  // the label, or the opcode with its modifiers
  std::optional<Operand> guard;
  std::vector<Operand> operands;
  std::size_t variable = 0;  // of a declaration, in Function::variables
  SourceLine source;         // in the function itself, not in what was inlined into it
  std::string_view text;
};

struct Function {
  std::vector<Variable> results;
  std::vector<Variable> parameters;
  std::vector<Variable> variables;
  std::vector<Statement> body;
  std::uint64_t max_threads = 0;  // 0 without launch bounds
};

struct Module {
  std::map<std::string_view, Variable> variables;
  std::map<std::string_view, Function> functions;  // those with a body
  std::map<int, std::string_view> files;
};

// Throws Fault.
Module parse_module(std::string_view text);

}  // namespace sim

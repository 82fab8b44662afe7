#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "tests/gpusim/decode/lanewise.h"
#include "tests/gpusim/fault.h"
#include "tests/gpusim/machine/access.h"

namespace sim {

class Builder;

// Turns one statement into instructions. The opcode's function in isa/ takes the modifiers that it
// understands; any that is left over is an error.
//
// Variants are composed rather than multiplied: a change of width, a flush to zero or a rounding
// mode is a helper instruction before or after the main one.
class Decoder {
 public:
  using Registers = std::vector<Register>;

  Decoder(Builder& builder, const Statement& statement);
  void decode();

  Builder& builder() const { return builder_; }
  std::string_view opcode() const { return opcode_; }
  bool is_guarded() const { return guard_ != kNoRegister; }

  bool take(std::string_view modifier);
  void require(std::string_view modifier);
  // The position in `choices` of the modifier taken, or -1.
  int take_any(std::initializer_list<std::string_view> choices);
  int require_any(std::initializer_list<std::string_view> choices);
  Type take_type();
  // The type that take_type() would return.
  std::optional<Type> peek_type() const;
  Space take_space();

  std::size_t operand_count() const { return statement_.operands.size(); }
  void expect_operands(std::size_t count) const;
  const Operand& operand(std::size_t index) const;
  // The elements of a vector or pair, or else the operand alone.
  std::vector<Operand> elements(std::size_t index) const;
  U64 integer(std::size_t index) const;
  bool is_predicate(const Operand& operand) const;

  Register source(const Operand& operand, int bytes);
  Register source(std::size_t index, int bytes) { return source(operand(index), bytes); }
  // If the register is wider than `bytes`, the result is extended after the main instruction.
  Register result(const Operand& operand, int bytes, bool is_signed = false);
  Register result(std::size_t index, int bytes) { return result(operand(index), bytes); }
  Register constant(U64 value, int bytes = 4);
  Register temporary(int bytes);
  Access::Address address(std::size_t index, Space space);

  // The main instruction. The reference is valid until the next one is made.
  Instruction& emit(Handler execute, const Registers& results, const Registers& sources);
  // The same, for one whose counts are reported by line.
  Instruction& emit_reported(Handler execute, const Registers& results, const Registers& sources);
  Instruction& emit_helper(Handler execute, const Registers& results, const Registers& sources);
  // For an instruction that changes nothing which is simulated.
  void emit_nothing();
  // A helper that computes into a new register.
  Register compute(const Lanewise& function, const Registers& sources);

  // The usual case: operand 0 is `function` of the others.
  void apply(const Lanewise& function);
  template <class Function>
  void apply(Function function) {
    apply(lanewise(function));
  }
  // Before apply(): passes its first `count` sources, or its result, through a function.
  void filter_sources(const Lanewise& filter, int count = 4);
  void filter_result(const Lanewise& filter) { result_filters_.push_back(filter); }
  // Rounds as <cfenv>'s `mode` says, from here to the end of the statement.
  void round(int mode);

 private:
  struct Extension {
    Lanewise function;
    Register from;
    Register to;
  };

  Instruction& append(Origin::Role role, Handler execute, const Registers& results,
                      const Registers& sources);
  Register named_register(const Operand& operand);

  Builder& builder_;
  const Statement& statement_;
  std::string_view opcode_;
  std::vector<std::string_view> modifiers_;
  Register guard_ = kNoRegister;
  Lanewise source_filter_;
  int filtered_sources_ = 0;
  std::vector<Lanewise> result_filters_;
  std::vector<Extension> extensions_;
  bool rounds_ = false;
};

// Extends an integer of 8 or 16 bits to 32.
Lanewise extension_of(Type type);
// Extends 32 bits to 64, or cuts 64 to 32.
Lanewise widening(bool is_signed);
Lanewise truncation();
Lanewise copying(int bytes);

}  // namespace sim

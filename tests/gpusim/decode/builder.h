#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string_view>
#include <tuple>
#include <vector>

#include "tests/gpusim/machine/program.h"

namespace sim {

// The address of a module's global or constant variable.
using GlobalAddress = std::function<std::uint64_t(const Variable&)>;

// Throws a Fault that lists what is unsupported.
Program decode_kernel(const Module& module, const Function& kernel, const GlobalAddress& globals);

// What a name stands for.
struct Symbol {
  Space space = Space::kRegister;
  std::uint64_t value = 0;  // a register, or an address
  int numbered = 0;
  bool predicate = false;
  bool dynamic = false;  // `value` counts from the start of dynamic shared memory
};

// Walks a kernel's statements, and keeps the names, registers and code that they produce.
class Builder {
 public:
  Builder(const Module& module, const GlobalAddress& globals)
      : module_(module), globals_(globals) {}

  Program build(const Function& kernel);

  Symbol find(std::string_view name);
  Register new_register(bool wide);
  bool is_wide(Register which) const { return wide_[which]; }
  Register preset(Preset::Kind kind, std::uint64_t value, bool wide);
  Register carry_flag() const { return carry_flag_; }

  // Valid until the next call.
  Instruction& append(const Statement& statement, Origin::Role role);

  // Labels are numbered, and branches hold those numbers until the end.
  std::int64_t label(std::string_view name);
  std::int64_t new_label();
  void place_label(std::int64_t label);
  const std::vector<Operand>& branch_targets(std::string_view name) const;
  // Where `ret` goes, or -1 in the kernel itself.
  std::int64_t return_label() const { return frames_.back().return_label; }

  void inline_call(std::string_view name, const std::vector<Operand>& results,
                   const std::vector<Operand>& arguments);

 private:
  struct Scope {
    std::map<std::string_view, Symbol> symbols;
    std::map<std::string_view, std::int64_t> labels;
  };

  struct Frame {
    const Function* function;
    std::int64_t return_label;
    std::vector<Scope> scopes;
  };

  void add_body(const Function& function, Scope parameters, std::int64_t return_label);
  void open_scope(const std::vector<Statement>& body, std::size_t start);
  void add_instruction(const Statement& statement);
  Symbol declare(const Variable& variable);
  Symbol find_outside_functions(std::string_view name);

  const Module& module_;
  const GlobalAddress& globals_;
  Program program_;
  std::vector<Frame> frames_;
  std::map<const Variable*, Symbol> shared_variables_;
  std::vector<bool> wide_;
  Register carry_flag_ = new_register(false);
  std::map<std::tuple<Preset::Kind, std::uint64_t, bool>, Register> presets_;
  std::vector<std::size_t> labels_;
  std::uint32_t dynamic_alignment_ = 1;
  std::map<std::string_view, std::string> problems_;  // by opcode
};

}  // namespace sim

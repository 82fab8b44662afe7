#include "tests/gpusim/decode/builder.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "tests/gpusim/decode/decoder.h"
#include "tests/gpusim/decode/passes.h"
#include "tests/gpusim/fault.h"

namespace sim {
namespace {

struct Special {
  std::string_view name;
  Preset::Kind kind;
  std::uint64_t value;
};

constexpr auto kSpecials = std::to_array<Special>({
    {"%tid.x", Preset::Kind::kThreadIndex, 0},
    {"%tid.y", Preset::Kind::kThreadIndex, 1},
    {"%tid.z", Preset::Kind::kThreadIndex, 2},
    {"%ntid.x", Preset::Kind::kBlockSize, 0},
    {"%ntid.y", Preset::Kind::kBlockSize, 1},
    {"%ntid.z", Preset::Kind::kBlockSize, 2},
    {"%ctaid.x", Preset::Kind::kBlockIndex, 0},
    {"%ctaid.y", Preset::Kind::kBlockIndex, 1},
    {"%ctaid.z", Preset::Kind::kBlockIndex, 2},
    {"%nctaid.x", Preset::Kind::kGridSize, 0},
    {"%nctaid.y", Preset::Kind::kGridSize, 1},
    {"%nctaid.z", Preset::Kind::kGridSize, 2},
    {"%laneid", Preset::Kind::kLane, 0},
    {"%lanemask_lt", Preset::Kind::kLaneMask, 1},
    {"%lanemask_eq", Preset::Kind::kLaneMask, 2},
    {"%lanemask_le", Preset::Kind::kLaneMask, 3},
    {"%lanemask_gt", Preset::Kind::kLaneMask, 4},
    {"%lanemask_ge", Preset::Kind::kLaneMask, 6},
    {"%dynamic_smem_size", Preset::Kind::kDynamicSharedBytes, 0},
    {"WARP_SZ", Preset::Kind::kConstant, kLanes},
    {"%cluster_ctarank", Preset::Kind::kConstant, 0},
    {"%cluster_ctaid.x", Preset::Kind::kConstant, 0},
    {"%cluster_ctaid.y", Preset::Kind::kConstant, 0},
    {"%cluster_ctaid.z", Preset::Kind::kConstant, 0},
});

std::uint32_t round_up(std::uint32_t value, std::uint32_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

// Makes room for a variable at the end of a space that holds `size` bytes.
std::uint32_t place(const Variable& variable, std::uint32_t& size) {
  const std::uint32_t offset = round_up(size, variable.alignment);
  size = offset + variable.bytes();
  return offset;
}

}  // namespace

Program decode_kernel(const Module& module, const Function& kernel, const GlobalAddress& globals) {
  return Builder(module, globals).build(kernel);
}

Program Builder::build(const Function& kernel) {
  program_.module = &module_;
  program_.max_threads = kernel.max_threads;
  Scope parameters;
  for (const Variable& parameter : kernel.parameters) {
    const std::uint32_t offset = place(parameter, program_.parameter_bytes);
    program_.parameters.push_back({offset, static_cast<std::uint32_t>(parameter.bytes())});
    parameters.symbols[parameter.name] = {Space::kParam, offset};
  }
  add_body(kernel, parameters, -1);

  if (!problems_.empty()) {
    std::string all;
    for (const auto& [opcode, problem] : problems_) (all += all.empty() ? "" : "; ") += problem;
    unsupported("{}", all);
  }
  for (Instruction& instruction : program_.code) {
    if (instruction.flow != Flow::kBranch) continue;
    instruction.immediate = static_cast<std::int64_t>(labels_[instruction.immediate]);
  }
  program_.static_shared_bytes = round_up(program_.static_shared_bytes, dynamic_alignment_);
  program_.local_bytes = round_up(program_.local_bytes, 16);
  analyze_flow(program_);
  assign_registers(program_, wide_);
  assign_sites(program_);
  return std::move(program_);
}

void Builder::add_body(const Function& function, Scope parameters, std::int64_t return_label) {
  frames_.push_back({&function, return_label, {std::move(parameters)}});
  for (std::size_t i = 0; i < function.body.size(); ++i) {
    const Statement& statement = function.body[i];
    switch (statement.kind) {
      case Statement::Kind::kInstruction: add_instruction(statement); break;
      case Statement::Kind::kLabel: place_label(label(statement.name)); break;
      case Statement::Kind::kOpenScope: open_scope(function.body, i); break;
      case Statement::Kind::kCloseScope: frames_.back().scopes.pop_back(); break;
      case Statement::Kind::kDeclaration: {
        const Variable& variable = function.variables[statement.variable];
        frames_.back().scopes.back().symbols[variable.name] = declare(variable);
      }
    }
  }
  static const auto& final_return = *new Statement{.name = "ret", .text = "ret"};
  add_instruction(final_return);
  frames_.pop_back();
}

// Unlike other names, a label may be used before it appears.
void Builder::open_scope(const std::vector<Statement>& body, std::size_t start) {
  Scope scope;
  for (std::size_t i = start + 1, depth = 1; depth > 0; ++i) {
    if (body[i].kind == Statement::Kind::kOpenScope) ++depth;
    if (body[i].kind == Statement::Kind::kCloseScope) --depth;
    if (body[i].kind == Statement::Kind::kLabel && depth == 1) {
      scope.labels[body[i].name] = new_label();
    }
  }
  frames_.back().scopes.push_back(std::move(scope));
}

void Builder::add_instruction(const Statement& statement) {
  try {
    Decoder(*this, statement).decode();
  } catch (const Fault& fault) {
    problems_.try_emplace(statement.name, fmt::format("{}, at {}:{}: {}", fault.what(),
                                                      file_name(module_, statement.source),
                                                      statement.source.line, quote(statement)));
  }
}

Symbol Builder::declare(const Variable& variable) {
  switch (variable.space) {
    case Space::kRegister: {
      const Register first = new_register(size_of(variable.type) == 8);
      for (int i = 1; i < variable.numbered; ++i) new_register(size_of(variable.type) == 8);
      return {Space::kRegister, first, variable.numbered, variable.type == Type::kPred};
    }
    // Without recursion, every call's arguments and locals can have a fixed place.
    case Space::kParam:
    case Space::kLocal: return {Space::kLocal, place(variable, program_.local_bytes)};
    case Space::kShared: {
      if (variable.elements == 0) {
        dynamic_alignment_ = std::max<std::uint32_t>(dynamic_alignment_, variable.alignment);
        return {.space = Space::kShared, .dynamic = true};
      }
      const auto [entry, added] = shared_variables_.try_emplace(&variable);
      if (added) {
        entry->second = {Space::kShared,
                         kSharedStart + place(variable, program_.static_shared_bytes)};
      }
      return entry->second;
    }
    default: return {variable.space, globals_(variable)};
  }
}

Symbol Builder::find(std::string_view name) {
  const std::string_view stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
  int number = -1;
  std::from_chars(name.begin() + stem.size(), name.end(), number);

  const std::vector<Scope>& scopes = frames_.back().scopes;
  for (std::size_t i = scopes.size(); i-- > 0;) {
    const auto& symbols = scopes[i].symbols;
    if (auto it = symbols.find(name); it != symbols.end() && it->second.numbered == 0) {
      return it->second;
    }
    if (auto it = symbols.find(stem);
        it != symbols.end() && number >= 0 && number < it->second.numbered) {
      return {Space::kRegister, it->second.value + number, 0, it->second.predicate};
    }
  }
  return find_outside_functions(name);
}

Symbol Builder::find_outside_functions(std::string_view name) {
  if (const auto it = module_.variables.find(name); it != module_.variables.end()) {
    return declare(it->second);
  }
  for (const Special& special : kSpecials) {
    if (special.name == name) return {Space::kRegister, preset(special.kind, special.value, false)};
  }
  unsupported("unknown name {}", name);
}

Register Builder::new_register(bool wide) {
  wide_.push_back(wide);
  return wide_.size() - 1;
}

Register Builder::preset(Preset::Kind kind, std::uint64_t value, bool wide) {
  const auto [entry, added] = presets_.try_emplace({kind, value, wide});
  if (added) {
    entry->second = new_register(wide);
    program_.presets.push_back({kind, value, wide, entry->second});
  }
  return entry->second;
}

Instruction& Builder::append(const Statement& statement, Origin::Role role) {
  program_.origins.push_back({&statement, role});
  return program_.code.emplace_back();
}

std::int64_t Builder::label(std::string_view name) {
  const std::vector<Scope>& scopes = frames_.back().scopes;
  for (std::size_t i = scopes.size(); i-- > 0;) {
    if (const auto it = scopes[i].labels.find(name); it != scopes[i].labels.end())
      return it->second;
  }
  unsupported("unknown label {}", name);
}

std::int64_t Builder::new_label() {
  labels_.push_back(0);
  return static_cast<std::int64_t>(labels_.size() - 1);
}

void Builder::place_label(std::int64_t label) { labels_[label] = program_.code.size(); }

const std::vector<Operand>& Builder::branch_targets(std::string_view name) const {
  for (const Statement& statement : frames_.back().function->body) {
    if (statement.kind == Statement::Kind::kLabel && statement.name == name) {
      return statement.operands;
    }
  }
  unsupported("unknown label {}", name);
}

void Builder::inline_call(std::string_view name, const std::vector<Operand>& results,
                          const std::vector<Operand>& arguments) {
  const auto found = module_.functions.find(name);
  if (found == module_.functions.end()) unsupported("call of {}, which has no body", name);
  const Function& callee = found->second;
  for (const Frame& frame : frames_) {
    if (frame.function == &callee) unsupported("recursion");
  }

  Scope parameters;
  const auto bind = [&](const std::vector<Variable>& formal, const std::vector<Operand>& actual) {
    if (formal.size() != actual.size()) unsupported("wrong number of arguments");
    for (std::size_t i = 0; i < formal.size(); ++i) {
      parameters.symbols[formal[i].name] = find(actual[i].name);
    }
  };
  bind(callee.results, results);
  bind(callee.parameters, arguments);
  const std::int64_t after = new_label();
  add_body(callee, parameters, after);
  place_label(after);
}

}  // namespace sim

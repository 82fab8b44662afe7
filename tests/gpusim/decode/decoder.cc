#include "tests/gpusim/decode/decoder.h"

#include <algorithm>
#include <cfenv>

#include "tests/gpusim/decode/builder.h"
#include "tests/gpusim/isa/opcodes.h"

namespace sim {
namespace {

void set_rounding(Warp& /*warp*/, const Instruction& instruction) {
  std::fesetround(static_cast<int>(instruction.mode));
}

}  // namespace

Lanewise extension_of(Type type) {
  if (size_of(type) == 1) {
    return is_signed(type) ? lanewise([](S8 a) { return a; }) : lanewise([](U8 a) { return a; });
  }
  return is_signed(type) ? lanewise([](S16 a) { return a; }) : lanewise([](U16 a) { return a; });
}

Lanewise widening(bool is_signed) {
  return is_signed ? lanewise([](S32 a) { return S64{a}; })
                   : lanewise([](U32 a) { return U64{a}; });
}

Lanewise truncation() {
  return lanewise([](U64 a) { return static_cast<U32>(a); });
}

Lanewise copying(int bytes) {
  return bytes == 8 ? lanewise([](U64 a) { return a; }) : lanewise([](U32 a) { return a; });
}

Decoder::Decoder(Builder& builder, const Statement& statement)
    : builder_(builder), statement_(statement) {
  std::string_view rest = statement.name;
  opcode_ = rest.substr(0, rest.find('.'));
  for (rest.remove_prefix(opcode_.size()); !rest.empty();) {
    rest.remove_prefix(1);
    modifiers_.push_back(rest.substr(0, rest.find('.')));
    rest.remove_prefix(modifiers_.back().size());
  }
}

void Decoder::decode() {
  if (statement_.guard) guard_ = named_register(*statement_.guard);
  decode_opcode(*this);
  if (!modifiers_.empty()) unsupported("unknown modifier .{}", modifiers_.front());
  if (rounds_) emit_helper(set_rounding, {}, {}).mode = FE_TONEAREST;
  for (const Extension& extension : extensions_) {
    emit_helper(extension.function.execute, {extension.to}, {extension.from});
  }
}

bool Decoder::take(std::string_view modifier) {
  const auto found = std::find(modifiers_.begin(), modifiers_.end(), modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

void Decoder::require(std::string_view modifier) { require_any({modifier}); }

int Decoder::take_any(std::initializer_list<std::string_view> choices) {
  for (const std::string_view& choice : choices) {
    if (take(choice)) return static_cast<int>(&choice - choices.begin());
  }
  return -1;
}

int Decoder::require_any(std::initializer_list<std::string_view> choices) {
  const int taken = take_any(choices);
  if (taken < 0) unsupported("unknown form, without a modifier such as .{}", *choices.begin());
  return taken;
}

std::optional<Type> Decoder::peek_type() const {
  for (const std::string_view modifier : modifiers_) {
    if (const std::optional<Type> type = type_named(modifier)) return type;
  }
  return std::nullopt;
}

Type Decoder::take_type() {
  const std::optional<Type> type = peek_type();
  if (!type) unsupported("unknown type");
  modifiers_.erase(std::find_if(modifiers_.begin(), modifiers_.end(), [](std::string_view name) {
    return type_named(name).has_value();
  }));
  return *type;
}

Space Decoder::take_space() {
  for (const std::string_view modifier : modifiers_) {
    if (const std::optional<Space> space = space_named(modifier)) {
      take(modifier);
      return *space;
    }
  }
  return Space::kGeneric;
}

void Decoder::expect_operands(std::size_t count) const {
  if (operand_count() != count) unsupported("unknown form, with {} operands", operand_count());
}

const Operand& Decoder::operand(std::size_t index) const {
  if (index >= operand_count()) unsupported("too few operands");
  return statement_.operands[index];
}

std::vector<Operand> Decoder::elements(std::size_t index) const {
  const Operand& whole = operand(index);
  const bool compound = whole.kind == Operand::Kind::kVector || whole.kind == Operand::Kind::kPair;
  return compound ? whole.items : std::vector{whole};
}

U64 Decoder::integer(std::size_t index) const {
  if (operand(index).kind != Operand::Kind::kInteger) unsupported("an integer was expected");
  return operand(index).value;
}

bool Decoder::is_predicate(const Operand& operand) const {
  return operand.kind == Operand::Kind::kName && builder_.find(operand.name).predicate;
}

Register Decoder::named_register(const Operand& operand) {
  if (operand.kind != Operand::Kind::kName) unsupported("a register was expected");
  const Symbol symbol = builder_.find(operand.name);
  if (symbol.space != Space::kRegister) unsupported("{} is not a register", operand.name);
  return symbol.value;
}

Register Decoder::source(const Operand& operand, int bytes) {
  if (operand.kind != Operand::Kind::kName) return constant(literal_bits(operand, bytes), bytes);
  const Symbol symbol = builder_.find(operand.name);
  if (symbol.space != Space::kRegister) {
    return builder_.preset(symbol.dynamic ? Preset::Kind::kDynamicShared : Preset::Kind::kConstant,
                           symbol.value + operand.value, bytes == 8);
  }

  const Register named = symbol.value;
  if (operand.value != 0) unsupported("an offset from a register");
  if (operand.negated) return compute(lanewise([](U32 a) { return ~a; }), {named});
  if (builder_.is_wide(named) == (bytes == 8)) return named;
  if (bytes == 8) unsupported("{} is too narrow", operand.name);
  return compute(truncation(), {named});
}

Register Decoder::result(const Operand& operand, int bytes, bool is_signed) {
  if (operand.name == "_") return temporary(bytes);
  const Register named = named_register(operand);
  if (builder_.is_wide(named) == (bytes == 8)) return named;
  if (bytes == 8) unsupported("{} is too narrow", operand.name);
  extensions_.push_back({widening(is_signed), temporary(4), named});
  return extensions_.back().from;
}

Register Decoder::constant(U64 value, int bytes) {
  return builder_.preset(Preset::Kind::kConstant, bytes == 8 ? value : static_cast<U32>(value),
                         bytes == 8);
}

Register Decoder::temporary(int bytes) { return builder_.new_register(bytes == 8); }

Access::Address Decoder::address(std::size_t index, Space space) {
  const Operand& brackets = operand(index);
  if (brackets.kind != Operand::Kind::kAddress || brackets.items.size() != 1) {
    unsupported("an address was expected");
  }
  Operand base = brackets.items.front();
  const auto offset = static_cast<S64>(std::exchange(base.value, 0));
  if (base.kind == Operand::Kind::kName) {
    // A variable knows its space: a called function's parameters, for one, are local.
    const Space declared = builder_.find(base.name).space;
    if (declared != Space::kRegister) space = declared;
  }
  return {space, source(base, has_wide_addresses(space) ? 8 : 4), offset};
}

Instruction& Decoder::append(Origin::Role role, Handler execute, const Registers& results,
                             const Registers& sources) {
  Instruction& instruction = builder_.append(statement_, role);
  instruction.execute = execute;
  instruction.operands = results;
  instruction.operands.insert(instruction.operands.end(), sources.begin(), sources.end());
  instruction.results = results.size();
  instruction.guard = guard_;
  instruction.guard_negated = statement_.guard && statement_.guard->negated;
  return instruction;
}

Instruction& Decoder::emit(Handler execute, const Registers& results, const Registers& sources) {
  return append(Origin::Role::kPlain, execute, results, sources);
}

Instruction& Decoder::emit_reported(Handler execute, const Registers& results,
                                    const Registers& sources) {
  return append(Origin::Role::kReported, execute, results, sources);
}

Instruction& Decoder::emit_helper(Handler execute, const Registers& results,
                                  const Registers& sources) {
  return append(Origin::Role::kHelper, execute, results, sources);
}

void Decoder::emit_nothing() {
  emit([](Warp&, const Instruction&) {}, {}, {});
}

Register Decoder::compute(const Lanewise& function, const Registers& sources) {
  const Register value = temporary(function.result_bytes);
  emit_helper(function.execute, {value}, sources);
  return value;
}

void Decoder::apply(const Lanewise& function) {
  expect_operands(function.sources + 1);
  Registers sources;
  for (int i = 0; i < function.sources; ++i) {
    sources.push_back(i < filtered_sources_
                          ? compute(source_filter_, {source(i + 1, source_filter_.source_bytes[0])})
                          : source(i + 1, function.source_bytes[i]));
  }
  const Register target = result(0, function.result_bytes);
  emit(function.execute, {target}, sources);
  for (const Lanewise& filter : result_filters_) emit_helper(filter.execute, {target}, {target});
}

void Decoder::filter_sources(const Lanewise& filter, int count) {
  source_filter_ = filter;
  filtered_sources_ = count;
}

void Decoder::round(int mode) {
  if (mode == FE_TONEAREST) return;
  rounds_ = true;
  emit_helper(set_rounding, {}, {}).mode = mode;
}

}  // namespace sim

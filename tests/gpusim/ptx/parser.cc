#include <array>
#include <bit>
#include <cstdlib>
#include <string>

#include "tests/gpusim/fault.h"
#include "tests/gpusim/ptx/lexer.h"
#include "tests/gpusim/ptx/syntax.h"

namespace sim {
namespace {

bool is_number(std::string_view token) {
  return !token.empty() && token[0] >= '0' && token[0] <= '9';
}

std::optional<Space> space_directive(std::string_view token) {
  return token.starts_with('.') ? space_named(token.substr(1)) : std::nullopt;
}

class Parser {
 public:
  explicit Parser(std::string_view text) : lexer_(text) {}

  Module parse() {
    while (!lexer_.peek().empty()) parse_top_level();
    return std::move(module_);
  }

 private:
  using Position = std::array<std::uint64_t, 3>;  // file, line, column

  void parse_top_level() {
    if (lexer_.take(".version") || lexer_.take(".address_size")) {
      lexer_.next();
    } else if (lexer_.take(".target")) {
      do lexer_.next();
      while (lexer_.take(","));
    } else if (lexer_.take(".file")) {
      const auto index = static_cast<int>(parse_integer());
      const std::string_view quoted = lexer_.next();
      module_.files[index] = quoted.substr(1, quoted.size() - 2);
      while (lexer_.take(",")) parse_integer();
    } else if (lexer_.take(".section")) {
      lexer_.skip_past("}");
    } else if (lexer_.take(".entry") || lexer_.take(".func")) {
      parse_function();
    } else if (!lexer_.take(".visible") && !lexer_.take(".extern") && !lexer_.take(".weak")) {
      for (const Variable& variable : parse_declarations()) {
        module_.variables[variable.name] = variable;
      }
    }
  }

  void parse_function() {
    Function function;
    function.results = parse_parameters();
    const std::string_view name = lexer_.next();
    function.parameters = parse_parameters();
    while (lexer_.peek().starts_with('.')) parse_attribute(function);
    if (lexer_.take(";")) return;

    lexer_.expect("{");
    source_ = {};
    add_marker(function, Statement::Kind::kOpenScope);
    for (int depth = 1; depth > 0;) {
      if (lexer_.take("{")) {
        ++depth;
        add_marker(function, Statement::Kind::kOpenScope);
      } else if (lexer_.take("}")) {
        --depth;
        add_marker(function, Statement::Kind::kCloseScope);
      } else {
        parse_statement(function);
      }
    }
    module_.functions[name] = std::move(function);
  }

  void parse_attribute(Function& function) {
    if (lexer_.take(".maxntid")) {
      function.max_threads = parse_integer();
      while (lexer_.take(",")) function.max_threads *= parse_integer();
    } else if (lexer_.take(".minnctapersm") || lexer_.take(".maxnreg")) {
      parse_integer();
    } else {
      lexer_.expect(".noreturn");
    }
  }

  std::vector<Variable> parse_parameters() {
    std::vector<Variable> parameters;
    if (!lexer_.take("(") || lexer_.take(")")) return parameters;
    do parameters.push_back(parse_declarator(parse_specifiers()));
    while (lexer_.take(","));
    lexer_.expect(")");
    return parameters;
  }

  static Statement& add_marker(Function& function, Statement::Kind kind) {
    Statement& statement = function.body.emplace_back();
    statement.kind = kind;
    return statement;
  }

  void parse_statement(Function& function) {
    if (lexer_.take(";")) return;
    if (lexer_.take(".loc")) {
      parse_location();
    } else if (lexer_.take(".pragma")) {
      lexer_.skip_past(";");
    } else if (lexer_.peek().starts_with('.')) {
      for (const Variable& variable : parse_declarations()) {
        add_marker(function, Statement::Kind::kDeclaration).variable = function.variables.size();
        function.variables.push_back(variable);
      }
    } else {
      function.body.push_back(parse_instruction_or_label());
    }
  }

  Statement parse_instruction_or_label() {
    Statement statement;
    const char* start = lexer_.peek().begin();
    if (lexer_.take("@")) statement.guard = parse_term();
    if (lexer_.peek().empty()) lexer_.reject();
    statement.name = lexer_.next();
    if (lexer_.take(":")) {
      statement.kind = Statement::Kind::kLabel;
      if (lexer_.take(".branchtargets")) statement.operands = parse_operands(";");
      return statement;
    }
    if (lexer_.peek() != ";") {
      do statement.operands.push_back(parse_operand());
      while (lexer_.take(","));
    }
    statement.text = {start, lexer_.peek().begin()};
    statement.source = source_;
    lexer_.expect(";");
    return statement;
  }

  // An inlined position names its caller's, which was itself given earlier.
  void parse_location() {
    const Position position = parse_position();
    source_ = {static_cast<int>(position[0]), static_cast<int>(position[1])};
    if (lexer_.take(",")) {
      lexer_.skip_past("inlined_at");
      const Position caller = parse_position();
      const auto known = outermost_.find(caller);
      source_ = known != outermost_.end()
                    ? known->second
                    : SourceLine{static_cast<int>(caller[0]), static_cast<int>(caller[1])};
    }
    outermost_[position] = source_;
  }

  Position parse_position() { return {parse_integer(), parse_integer(), parse_integer()}; }

  std::vector<Variable> parse_declarations() {
    const Variable common = parse_specifiers();
    std::vector<Variable> variables;
    do variables.push_back(parse_declarator(common));
    while (lexer_.take(","));
    lexer_.expect(";");
    return variables;
  }

  Variable parse_specifiers() {
    Variable variable;
    const std::optional<Space> space = space_directive(lexer_.peek());
    if (!space) lexer_.reject();
    variable.space = *space;
    lexer_.next();
    if (lexer_.take(".align")) variable.alignment = static_cast<int>(parse_integer());

    const std::optional<Type> type =
        lexer_.peek().starts_with('.') ? type_named(lexer_.peek().substr(1)) : std::nullopt;
    if (!type) lexer_.reject();
    variable.type = *type;
    variable.alignment = std::max(variable.alignment, size_of(*type));
    lexer_.next();

    if (lexer_.take(".ptr")) {  // hints about what the parameter points to
      if (space_directive(lexer_.peek())) lexer_.next();
      if (lexer_.take(".align")) parse_integer();
    }
    return variable;
  }

  Variable parse_declarator(Variable variable) {
    variable.name = lexer_.next();
    if (lexer_.take("<")) {
      variable.numbered = static_cast<int>(parse_integer());
      lexer_.expect(">");
    }
    while (lexer_.take("[")) {
      variable.elements *= lexer_.peek() == "]" ? 0 : parse_integer();
      lexer_.expect("]");
    }
    if (lexer_.take("=")) {
      variable.initial = lexer_.take("{") ? parse_operands("}") : std::vector{parse_term()};
    }
    return variable;
  }

  std::vector<Operand> parse_operands(std::string_view closer) {
    std::vector<Operand> operands;
    if (lexer_.take(closer)) return operands;
    do operands.push_back(parse_operand());
    while (lexer_.take(","));
    lexer_.expect(closer);
    return operands;
  }

  Operand parse_operand() {
    if (lexer_.take("{")) return {.kind = Operand::Kind::kVector, .items = parse_operands("}")};
    if (lexer_.take("[")) return {.kind = Operand::Kind::kAddress, .items = parse_operands("]")};
    if (lexer_.take("(")) return {.kind = Operand::Kind::kList, .items = parse_operands(")")};
    Operand first = parse_term();
    if (!lexer_.take("|")) return first;
    return {.kind = Operand::Kind::kPair, .items = {first, parse_term()}};
  }

  Operand parse_term() {
    Operand term;
    if (lexer_.peek() == "-" || is_number(lexer_.peek())) {
      term = parse_literal();
    } else if (lexer_.take("generic")) {  // global addresses are generic ones already
      lexer_.expect("(");
      term.name = lexer_.next();
      lexer_.expect(")");
    } else {
      term.negated = lexer_.take("!");
      term.name = lexer_.next();
    }
    while (lexer_.take("+") || lexer_.peek() == "-") term.value += parse_integer();
    return term;
  }

  Operand parse_literal() {
    const bool negative = lexer_.take("-");
    const std::string token(lexer_.peek());
    if (!is_number(token)) lexer_.reject();

    Operand literal{.kind = Operand::Kind::kInteger};
    const char base = token.size() > 2 && token[0] == '0' ? static_cast<char>(token[1] | 32) : ' ';
    char* end = nullptr;
    if (base == 'f' || base == 'd') {
      literal.kind = base == 'f' ? Operand::Kind::kF32 : Operand::Kind::kF64;
      literal.value = std::strtoull(token.c_str() + 2, &end, 16);
      if (negative) literal.value ^= std::uint64_t{1} << (base == 'f' ? 31 : 63);
    } else if (token.find('.') != std::string::npos) {
      const double value = std::strtod(token.c_str(), &end);
      literal.kind = Operand::Kind::kF64;
      literal.value = std::bit_cast<std::uint64_t>(negative ? -value : value);
    } else {
      literal.value = base == 'b' ? std::strtoull(token.c_str() + 2, &end, 2)
                                  : std::strtoull(token.c_str(), &end, 0);
      if (negative) literal.value = -literal.value;
    }
    if (*end != '\0' && std::string_view(end) != "U") lexer_.reject();
    lexer_.next();
    return literal;
  }

  std::uint64_t parse_integer() {
    const Operand literal = parse_literal();
    if (literal.kind != Operand::Kind::kInteger) lexer_.reject();
    return literal.value;
  }

  Lexer lexer_;
  Module module_;
  SourceLine source_;
  std::map<Position, SourceLine> outermost_;
};

}  // namespace

Module parse_module(std::string_view text) { return Parser(text).parse(); }

}  // namespace sim

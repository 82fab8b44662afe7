#include "text/jinja/expression_parser.h"

#include <array>
#include <charconv>
#include <optional>

namespace sluice::text::jinja {
namespace {

using ast::Expr;
using Kind = Token::Kind;

struct Infix {
  std::string_view word;
  int precedence;
  Operator op;
};

constexpr int kComparison = 0;
constexpr int kTightest = 4;

// Unlike Python's, all of these group to the left, and a sign binds tighter than **.
constexpr std::array<Infix, 15> kInfixes{{
    {"==", kComparison, Operator::kEqual},
    {"!=", kComparison, Operator::kNotEqual},
    {"<", kComparison, Operator::kLess},
    {"<=", kComparison, Operator::kLessEqual},
    {">", kComparison, Operator::kGreater},
    {">=", kComparison, Operator::kGreaterEqual},
    {"in", kComparison, Operator::kIn},
    {"+", 1, Operator::kAdd},
    {"-", 1, Operator::kSubtract},
    {"~", 2, Operator::kConcatenate},
    {"*", 3, Operator::kMultiply},
    {"/", 3, Operator::kDivide},
    {"//", 3, Operator::kFloorDivide},
    {"%", 3, Operator::kModulo},
    {"**", kTightest, Operator::kPower},
}};

std::optional<Operator> accept_infix(TokenStream& tokens, int precedence) {
  if (precedence == kComparison && tokens.at("in", 1) && tokens.accept("not")) {
    tokens.next();
    return Operator::kNotIn;
  }
  for (const Infix& infix : kInfixes) {
    if (infix.precedence == precedence && tokens.accept(infix.word)) return infix.op;
  }
  return std::nullopt;
}

template <class Number>
Number read_number(TokenStream& tokens) {
  const std::string& text = tokens.next().text;
  Number number{};
  if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc()) {
    tokens.fail("the number is out of range");
  }
  return number;
}

// In `x is divisibleby 3`, a test takes one argument without brackets.
bool at_bare_argument(const TokenStream& tokens) {
  if (tokens.at(Kind::kName)) return !tokens.at("else") && !tokens.at("or") && !tokens.at("and");
  return tokens.at(Kind::kString) || tokens.at(Kind::kInteger) || tokens.at(Kind::kFloat) ||
         tokens.at("[") || tokens.at("{");
}

}  // namespace

ExpressionParser::ExpressionParser(TokenStream& tokens, ast::Program& program)
    : tokens_(tokens), program_(program) {
  for (const char* name : {"loop", "caller", "varargs", "kwargs"}) intern(name);
}

Expr ExpressionParser::make(ast::Expression::Node node) {
  program_.expressions.push_back({.node = std::move(node), .line = tokens_.peek().line});
  return &program_.expressions.back();
}

ast::Name ExpressionParser::intern(const std::string& name) {
  const auto [entry, added] = names_.try_emplace(name, program_.names.size());
  if (added) {
    program_.names.push_back(Value::string(name));
    uses_.push_back(0);
  }
  ++uses_[entry->second];
  return entry->second;
}

template <class ParseItem>
void ExpressionParser::separated(std::string_view closer, const ParseItem& item) {
  while (!tokens_.at(closer)) {
    item();
    if (!tokens_.accept(",")) break;
  }
  tokens_.expect(closer);
}

Expr ExpressionParser::tuple(Expr (ExpressionParser::*element)()) {
  const Expr first = (this->*element)();
  if (!tokens_.at(",")) return first;
  std::vector<Expr> items{first};
  while (tokens_.accept(",") && !tokens_.at(Kind::kPrintEnd) && !tokens_.at(Kind::kBlockEnd) &&
         !tokens_.at(")") && !tokens_.at("in")) {
    items.push_back((this->*element)());
  }
  return make(ast::Sequence{ListKind::kTuple, std::move(items)});
}

Expr ExpressionParser::target() {
  const TokenStream::Level level(tokens_);
  if (tokens_.accept("(")) {
    const Expr inner = tuple(&ExpressionParser::target);
    tokens_.expect(")");
    return inner;
  }
  const Expr variable = named();
  if (!std::holds_alternative<ast::Variable>(variable->node)) {
    tokens_.fail("cannot assign to a constant");
  }
  if (!tokens_.accept(".")) return variable;
  return make(ast::Attribute{variable, Value::string(tokens_.expect_name())});
}

Expr ExpressionParser::expression() {
  const TokenStream::Level level(tokens_);
  const std::size_t unsupported_before = unsupported_.size();
  Expr node = unconditional();
  while (tokens_.accept("if")) {
    const Expr condition = unconditional();
    const Expr otherwise = tokens_.accept("else") ? expression() : nullptr;
    node = make(ast::Conditional{condition, node, otherwise});
    unsupported_.resize(unsupported_before);
  }
  return node;
}

Expr ExpressionParser::short_circuit(bool is_or) {
  const auto operand = [&] { return is_or ? short_circuit(false) : negation(); };
  Expr node = operand();
  while (tokens_.accept(is_or ? "or" : "and")) {
    node = make(ast::ShortCircuit{is_or, node, operand()});
  }
  return node;
}

Expr ExpressionParser::negation() {
  if (!tokens_.accept("not")) return comparison();
  const TokenStream::Level level(tokens_);
  return make(ast::Unary{ast::Unary::Kind::kNot, negation()});
}

Expr ExpressionParser::comparison() {
  ast::Comparison chain{.first = binary(kComparison + 1)};
  while (const std::optional<Operator> op = accept_infix(tokens_, kComparison)) {
    chain.rest.emplace_back(*op, binary(kComparison + 1));
  }
  if (chain.rest.empty()) return chain.first;
  return make(std::move(chain));
}

Expr ExpressionParser::binary(int precedence) {
  if (precedence > kTightest) return filtered();
  Expr node = binary(precedence + 1);
  while (const std::optional<Operator> op = accept_infix(tokens_, precedence)) {
    node = make(ast::Binary{*op, node, binary(precedence + 1)});
  }
  return node;
}

Expr ExpressionParser::filtered() {
  Expr node = signed_operand();
  while (true) {
    if (tokens_.accept("|")) {
      node = filter(node);
    } else if (tokens_.accept("is")) {
      node = test(node);
    } else if (tokens_.at("(")) {
      node = make(ast::Call{node, arguments()});
    } else {
      return node;
    }
  }
}

Expr ExpressionParser::signed_operand() {
  if (!tokens_.at("-") && !tokens_.at("+")) return postfix(primary());
  const TokenStream::Level level(tokens_);
  const bool minus = tokens_.next().text == "-";
  return make(
      ast::Unary{minus ? ast::Unary::Kind::kMinus : ast::Unary::Kind::kPlus, signed_operand()});
}

Expr ExpressionParser::postfix(Expr node) {
  while (true) {
    if (tokens_.accept(".")) {
      node = tokens_.at(Kind::kInteger)
                 ? make(ast::Item{node, primary()})
                 : make(ast::Attribute{node, Value::string(tokens_.expect_name())});
    } else if (tokens_.accept("[")) {
      node = subscript(node);
      tokens_.expect("]");
    } else if (tokens_.at("(")) {
      node = make(ast::Call{node, arguments()});
    } else {
      return node;
    }
  }
}

Expr ExpressionParser::subscript(Expr object) {
  const auto none = [&] { return make(ast::Literal{Value::none()}); };
  const auto bound = [&] { return tokens_.at(":") || tokens_.at("]") ? none() : expression(); };
  const Expr start = tokens_.at(":") ? none() : tuple();
  if (!tokens_.accept(":")) return make(ast::Item{object, start});
  const Expr stop = bound();
  const Expr step = tokens_.accept(":") ? bound() : none();
  return make(ast::Slice{object, start, stop, step});
}

Expr ExpressionParser::primary() {
  if (tokens_.at(Kind::kName)) return named();
  if (tokens_.at(Kind::kInteger)) {
    return make(ast::Literal{Value::integer(read_number<std::int64_t>(tokens_))});
  }
  if (tokens_.at(Kind::kFloat)) {
    return make(ast::Literal{Value::real(read_number<double>(tokens_))});
  }
  if (!tokens_.at(Kind::kString)) return bracketed();
  std::string text;
  while (tokens_.at(Kind::kString)) text += tokens_.next().text;
  return make(ast::Literal{Value::string(text)});
}

Expr ExpressionParser::named() {
  const std::string& name = tokens_.expect_name();
  if (name == "true" || name == "True") return make(ast::Literal{Value::boolean(true)});
  if (name == "false" || name == "False") return make(ast::Literal{Value::boolean(false)});
  if (name == "none" || name == "None") return make(ast::Literal{Value::none()});
  return make(ast::Variable{intern(name)});
}

Expr ExpressionParser::bracketed() {
  if (tokens_.accept("(")) {
    const Expr inner = tokens_.at(")") ? make(ast::Sequence{ListKind::kTuple, {}}) : tuple();
    tokens_.expect(")");
    return inner;
  }
  if (tokens_.accept("[")) {
    ast::Sequence list{.kind = ListKind::kList};
    separated("]", [&] { list.items.push_back(expression()); });
    return make(std::move(list));
  }
  if (!tokens_.accept("{")) tokens_.fail_expecting("an expression");
  ast::Mapping mapping;
  separated("}", [&] {
    const Expr key = expression();
    tokens_.expect(":");
    mapping.entries.emplace_back(key, expression());
  });
  return make(std::move(mapping));
}

Expr ExpressionParser::filter(Expr self) {
  const std::string& name = tokens_.expect_name();
  return application({find_filter(name), "filter '" + name + "'", self, arguments()});
}

Expr ExpressionParser::test(Expr self) {
  const bool negated = tokens_.accept("not");
  const std::string& name = tokens_.expect_name();
  std::vector<ast::Argument> given = at_bare_argument(tokens_)
                                         ? std::vector<ast::Argument>{{.value = postfix(primary())}}
                                         : arguments();
  const Expr node = application({find_test(name), "test '" + name + "'", self, std::move(given)});
  return negated ? make(ast::Unary{ast::Unary::Kind::kNot, node}) : node;
}

Expr ExpressionParser::application(ast::Apply node) {
  const bool supported = node.builtin != nullptr;
  const Expr made = make(std::move(node));
  if (!supported) unsupported_.push_back(made);
  return made;
}

// Empty if no bracket follows.
std::vector<ast::Argument> ExpressionParser::arguments() {
  std::vector<ast::Argument> list;
  if (!tokens_.accept("(")) return list;
  separated(")", [&] {
    ast::Argument argument;
    if (tokens_.accept("*")) {
      argument.kind = ast::Argument::Kind::kStar;
    } else if (tokens_.accept("**")) {
      argument.kind = ast::Argument::Kind::kDoubleStar;
    } else if (tokens_.at("=", 1)) {
      argument.kind = ast::Argument::Kind::kNamed;
      argument.name = Value::string(tokens_.expect_name());
      tokens_.next();
    }
    argument.value = expression();
    list.push_back(std::move(argument));
  });
  return list;
}

}  // namespace sluice::text::jinja

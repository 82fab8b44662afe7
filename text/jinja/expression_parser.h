#pragma once

#include <cstddef>
#include <string>
#include <unordered_map>
#include <vector>

#include "text/jinja/ast.h"
#include "text/jinja/token_stream.h"

namespace sluice::text::jinja {

// Recursive descent over Jinja's expressions. Nodes and names are added to `program`.
class ExpressionParser {
 public:
  ExpressionParser(TokenStream& tokens, ast::Program& program);

  ast::Expr expression();
  // An expression without a trailing `if`, which a loop would read as its own.
  ast::Expr unconditional() { return short_circuit(true); }
  // One element, or a tuple of several that needs no brackets.
  ast::Expr tuple(ast::Expr (ExpressionParser::*element)() = &ExpressionParser::expression);
  // What can be assigned to.
  ast::Expr target();
  // Parses `name(arguments)` as a filter on `self`.
  ast::Expr filter(ast::Expr self);

  ast::Expr make(ast::Expression::Node node);
  ast::Name intern(const std::string& name);
  // How often a name has been seen so far.
  std::size_t uses(ast::Name name) const { return uses_[name]; }

  // The filters and tests that were named but are not supported. Like Jinja, the parsers strike
  // off those under a condition, which fail only when they are reached.
  std::vector<ast::Expr>& unsupported() { return unsupported_; }

 private:
  ast::Expr short_circuit(bool is_or);
  ast::Expr negation();
  ast::Expr comparison();
  ast::Expr binary(int precedence);
  ast::Expr filtered();
  ast::Expr signed_operand();
  ast::Expr postfix(ast::Expr node);
  ast::Expr subscript(ast::Expr object);
  ast::Expr primary();
  ast::Expr named();
  ast::Expr bracketed();
  ast::Expr test(ast::Expr self);
  ast::Expr application(ast::Apply node);
  std::vector<ast::Argument> arguments();

  // Calls `item` for each entry of a comma-separated list, and consumes `closer`.
  template <class ParseItem>
  void separated(std::string_view closer, const ParseItem& item);

  TokenStream& tokens_;
  ast::Program& program_;
  std::unordered_map<std::string, ast::Name> names_;
  std::vector<std::size_t> uses_;
  std::vector<ast::Expr> unsupported_;
};

}  // namespace sluice::text::jinja

#pragma once

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "text/jinja/ast.h"
#include "text/jinja/value.h"

namespace sluice::text::jinja {

// Runs a program once. Expressions are in evaluate.cc and statements in execute.cc.
class Interpreter {
 public:
  explicit Interpreter(const ast::Program& program) : program_(program) {}

  Text run(const Dict& variables);

  // Where the last error was thrown.
  int line() const { return line_; }

 private:
  // The variables of one block. Only the C++ frames that run the block own it: macros refer to it
  // weakly, so scopes are never part of a cycle.
  struct Scope {
    std::shared_ptr<Scope> parent;
    std::vector<std::pair<ast::Name, Value>> variables;

    void set(ast::Name name, Value value);
  };

  class Frame;

  Value evaluate(ast::Expr expression);
  static Value evaluate(const ast::Literal& node) { return node.value; }
  Value evaluate(const ast::Variable& node);
  Value evaluate(const ast::BlockText& node);
  Value evaluate(const ast::Sequence& node);
  Value evaluate(const ast::Mapping& node);
  Value evaluate(const ast::Attribute& node);
  Value evaluate(const ast::Item& node);
  Value evaluate(const ast::Slice& node);
  Value evaluate(const ast::Call& node);
  Value evaluate(const ast::Apply& node);
  Value evaluate(const ast::Unary& node);
  Value evaluate(const ast::Binary& node);
  Value evaluate(const ast::Comparison& node);
  Value evaluate(const ast::ShortCircuit& node);
  Value evaluate(const ast::Conditional& node);
  Arguments evaluate(const std::vector<ast::Argument>& list);

  ast::Flow execute(const ast::Body& body, Text& out);
  ast::Flow execute(const ast::Print& node, Text& out);
  ast::Flow execute(const ast::If& node, Text& out);
  ast::Flow execute(const ast::For& node, Text& out);
  ast::Flow execute(const ast::Set& node, Text& out);
  ast::Flow execute(const ast::Capture& node, Text& out);
  ast::Flow execute(const ast::With& node, Text& out);
  ast::Flow execute(const ast::Macro& node, Text& out);
  ast::Flow execute(const ast::CallBlock& node, Text& out);
  static ast::Flow execute(const ast::Jump& node, Text& /*out*/) { return node.flow; }

  void assign(ast::Expr target, const Value& value);
  ast::Flow run_loop(const ast::For& node, const Value& iterable, std::size_t depth, Text& out);
  std::vector<Value> loop_items(const ast::For& node, const Value& iterable);
  Value make_macro(const ast::Macro& macro);
  void bind_parameters(const ast::Macro& macro, const Arguments& arguments);

  const ast::Program& program_;
  std::vector<Value> globals_;  // by name: the caller's variables, or else the builtin functions
  std::shared_ptr<Scope> scope_;
  Value block_text_;
  int line_ = 1;
};

}  // namespace sluice::text::jinja

// A parsed template. It never changes after parsing, so any number of threads can run it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/value.h"

namespace sluice::text::jinja::ast {

// An index into Program::names.
using Name = std::size_t;

// The variables that the interpreter itself defines come first.
inline constexpr Name kLoop = 0;
inline constexpr Name kCaller = 1;
inline constexpr Name kVarargs = 2;
inline constexpr Name kKwargs = 3;

struct Expression;
using Expr = const Expression*;

struct Argument {
  enum class Kind : std::uint8_t { kPositional, kNamed, kStar, kDoubleStar };

  Kind kind = Kind::kPositional;
  Value name;
  Expr value = nullptr;
};

struct Literal {
  Value value;
};

struct Variable {
  Name name;
};

// The text of the enclosing filter or set block, which that block's filters apply to.
struct BlockText {};

struct Sequence {
  ListKind kind;
  std::vector<Expr> items;
};

struct Mapping {
  std::vector<std::pair<Expr, Expr>> entries;
};

struct Attribute {
  Expr object;
  Value name;
};

struct Item {
  Expr object;
  Expr key;
};

struct Slice {
  Expr object;
  Expr start;
  Expr stop;
  Expr step;
};

struct Call {
  Expr callee;
  std::vector<Argument> arguments;
};

// A filter or a test.
struct Apply {
  Builtin builtin;  // null if unsupported, which is an error only if it is reached
  std::string description;
  Expr self;
  std::vector<Argument> arguments;
};

struct Unary {
  enum class Kind : std::uint8_t { kNot, kMinus, kPlus };

  Kind kind;
  Expr operand;
};

struct Binary {
  Operator op;
  Expr left;
  Expr right;
};

// a < b <= c
struct Comparison {
  Expr first;
  std::vector<std::pair<Operator, Expr>> rest;
};

struct ShortCircuit {
  bool stops_on;  // true for `or`, false for `and`
  Expr left;
  Expr right;
};

struct Conditional {
  Expr condition;
  Expr then;
  Expr otherwise;  // may be null
};

struct Expression {
  using Node = std::variant<Literal, Variable, BlockText, Sequence, Mapping, Attribute, Item, Slice,
                            Call, Apply, Unary, Binary, Comparison, ShortCircuit, Conditional>;

  Node node;
  int line;
};

struct Statement;
using Body = std::vector<const Statement*>;

struct Print {
  Expr value;
};

struct If {
  std::vector<std::pair<Expr, Body>> branches;
  Body otherwise;
};

// A `target` is a Variable, an Attribute of a Variable, or a Sequence of targets.
struct For {
  Expr target = nullptr;
  Expr iterable = nullptr;
  Expr condition = nullptr;  // may be null
  bool recursive = false;
  Body body;
  Body otherwise;
};

struct Set {
  Expr target;
  Expr value;
};

// A set block or, without a target, a filter block.
struct Capture {
  Expr target;
  Expr filters;  // applied to a BlockText
  Body body;
};

struct With {
  std::vector<Set> bindings;
  Body body;
};

struct Macro {
  struct Parameter {
    Name name;
    Expr fallback;  // may be null
  };

  Name name = kCaller;
  std::vector<Parameter> parameters;
  // A macro takes extra arguments only if its body names the variable that receives them.
  bool uses_varargs = false;
  bool uses_kwargs = false;
  Body body;
};

struct CallBlock {
  Call call;
  Macro caller;
};

enum class Flow : std::uint8_t { kNext, kBreak, kContinue };

struct Jump {
  Flow flow;
};

struct Statement {
  using Node = std::variant<Print, If, For, Set, Capture, With, Macro, CallBlock, Jump>;

  Node node;
  int line;
};

struct Program {
  Body body;
  std::vector<Value> names;
  // Nodes are owned here and not by their parents, so that freeing them does not recurse.
  std::deque<Expression> expressions;
  std::deque<Statement> statements;
};

}  // namespace sluice::text::jinja::ast

// The interpreter's expressions. Operands are named first, because C++ does not fix the order in
// which arguments are evaluated.
#include "text/jinja/error.h"
#include "text/jinja/interpreter.h"

namespace sluice::text::jinja {

Value Interpreter::evaluate(ast::Expr expression) {
  const int outer_line = std::exchange(line_, expression->line);
  const Nesting nesting;
  Value value =
      std::visit([this](const auto& node) { return this->evaluate(node); }, expression->node);
  line_ = outer_line;
  return value;
}

Value Interpreter::evaluate(const ast::Variable& node) {
  for (const Scope* scope = scope_.get(); scope != nullptr; scope = scope->parent.get()) {
    spend_steps(scope->variables.size() / 16);
    for (const auto& [name, value] : scope->variables) {
      if (name == node.name) return value;
    }
  }
  return globals_[node.name];
}

Value Interpreter::evaluate(const ast::BlockText& /*node*/) {
  return std::exchange(block_text_, {});
}

Value Interpreter::evaluate(const ast::Sequence& node) {
  std::vector<Value> items;
  items.reserve(node.items.size());
  for (const ast::Expr item : node.items) items.push_back(evaluate(item));
  return Value::list(std::move(items), node.kind);
}

Value Interpreter::evaluate(const ast::Mapping& node) {
  Dict dict;
  for (const auto& [key, value] : node.entries) {
    Value name = evaluate(key);
    dict.set(std::move(name), evaluate(value));
  }
  return Value::dict(std::move(dict));
}

Value Interpreter::evaluate(const ast::Attribute& node) {
  return get_attribute(evaluate(node.object), node.name);
}

Value Interpreter::evaluate(const ast::Item& node) {
  const Value object = evaluate(node.object);
  return get_item(object, evaluate(node.key));
}

Value Interpreter::evaluate(const ast::Slice& node) {
  const Value object = evaluate(node.object);
  const Value start = evaluate(node.start);
  const Value stop = evaluate(node.stop);
  return get_slice(object, start, stop, evaluate(node.step));
}

Value Interpreter::evaluate(const ast::Call& node) {
  Value callee;
  if (const auto* member = std::get_if<ast::Attribute>(&node.callee->node)) {
    const Value self = evaluate(member->object);
    Builtin method = find_method(self, member->name.as_bytes());
    if (method == nullptr) method = find_mutator(self, member->name.as_bytes());
    if (method != nullptr) return method(self, evaluate(node.arguments));
    callee = get_attribute(self, member->name);
    if (callee.is_undefined()) {
      throw TemplateError("{} has no method '{}'", self.type_name(), member->name.as_bytes());
    }
  } else {
    callee = evaluate(node.callee);
  }
  return callee.as_object().call(evaluate(node.arguments));
}

Value Interpreter::evaluate(const ast::Apply& node) {
  if (node.builtin == nullptr) throw TemplateError("unsupported {}", node.description);
  const Value self = evaluate(node.self);
  return node.builtin(self, evaluate(node.arguments));
}

Value Interpreter::evaluate(const ast::Unary& node) {
  const Value operand = evaluate(node.operand);
  if (node.kind == ast::Unary::Kind::kNot) return Value::boolean(!operand.truthy());
  return node.kind == ast::Unary::Kind::kMinus ? negate(operand) : negate(negate(operand));
}

Value Interpreter::evaluate(const ast::Binary& node) {
  const Value left = evaluate(node.left);
  return apply(node.op, left, evaluate(node.right));
}

Value Interpreter::evaluate(const ast::Comparison& node) {
  Value left = evaluate(node.first);
  for (const auto& [op, operand] : node.rest) {
    Value right = evaluate(operand);
    if (!apply(op, left, right).truthy()) return Value::boolean(false);
    left = std::move(right);
  }
  return Value::boolean(true);
}

Value Interpreter::evaluate(const ast::ShortCircuit& node) {
  Value left = evaluate(node.left);
  if (left.truthy() == node.stops_on) return left;
  return evaluate(node.right);
}

Value Interpreter::evaluate(const ast::Conditional& node) {
  if (evaluate(node.condition).truthy()) return evaluate(node.then);
  return node.otherwise != nullptr ? evaluate(node.otherwise) : Value();
}

Arguments Interpreter::evaluate(const std::vector<ast::Argument>& list) {
  using Kind = ast::Argument::Kind;
  Arguments arguments;
  Allocation unpacked;
  for (const ast::Argument& argument : list) {
    Value value = evaluate(argument.value);
    if (argument.kind == Kind::kPositional) {
      arguments.positional.push_back(std::move(value));
    } else if (argument.kind == Kind::kNamed) {
      arguments.named.emplace_back(argument.name, std::move(value));
    } else if (argument.kind == Kind::kStar) {
      const Value items = iterate(value);
      unpacked.grow(length(items) * sizeof(Value));
      for (const Value& item : items.as_list().items()) arguments.positional.push_back(item);
    } else {
      const Dict& dict = value.as_dict();
      unpacked.grow(2 * dict.size() * sizeof(Value));
      for (std::size_t i = 0; i < dict.size(); ++i) {
        arguments.named.emplace_back(dict.key(i), dict.value(i));
      }
    }
  }
  return arguments;
}

}  // namespace sluice::text::jinja

// The interpreter's statements and scopes.
#include "text/jinja/error.h"
#include "text/jinja/format.h"
#include "text/jinja/interpreter.h"
#include "text/jinja/loop.h"

namespace sluice::text::jinja {

using ast::Flow;

// Makes a new scope the current one while it lives.
class Interpreter::Frame {
 public:
  explicit Frame(Interpreter& interpreter) : Frame(interpreter, interpreter.scope_) {}

  Frame(Interpreter& interpreter, std::shared_ptr<Scope> parent)
      : current_(interpreter.scope_),
        outer_(
            std::exchange(current_, std::make_shared<Scope>(Scope{.parent = std::move(parent)}))) {}

  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;
  ~Frame() { current_ = std::move(outer_); }

  static std::shared_ptr<Scope> revisit(const std::weak_ptr<Scope>& home) {
    std::shared_ptr<Scope> scope = home.lock();
    if (scope == nullptr) throw TemplateError("a macro or loop is called after its block ended");
    return scope;
  }

 private:
  std::shared_ptr<Scope>& current_;
  std::shared_ptr<Scope> outer_;
};

void Interpreter::Scope::set(ast::Name name, Value value) {
  spend_steps(variables.size() / 16);
  for (auto& [existing, slot] : variables) {
    if (existing == name) {
      slot = std::move(value);
      return;
    }
  }
  variables.emplace_back(name, std::move(value));
}

Text Interpreter::run(const Dict& variables) {
  for (const Value& name : program_.names) {
    const Value* given = variables.find(name);
    const Value value = given != nullptr ? *given : find_global(name.as_bytes());
    globals_.push_back(value.is_undefined() ? Value::undefined(name) : value);
  }
  const Frame frame(*this);
  Text out;
  execute(program_.body, out);
  return out;
}

Flow Interpreter::execute(const ast::Body& body, Text& out) {
  const Nesting nesting;
  for (const ast::Statement* statement : body) {
    line_ = statement->line;
    spend_steps();
    const Flow flow =
        std::visit([&](const auto& node) { return this->execute(node, out); }, statement->node);
    if (flow != Flow::kNext) return flow;
  }
  return Flow::kNext;
}

Flow Interpreter::execute(const ast::Print& node, Text& out) {
  append_str(out, evaluate(node.value));
  return Flow::kNext;
}

Flow Interpreter::execute(const ast::If& node, Text& out) {
  for (const auto& [condition, body] : node.branches) {
    if (evaluate(condition).truthy()) return execute(body, out);
  }
  return execute(node.otherwise, out);
}

Flow Interpreter::execute(const ast::For& node, Text& out) {
  return run_loop(node, evaluate(node.iterable), 0, out);
}

Flow Interpreter::execute(const ast::Set& node, Text& /*out*/) {
  assign(node.target, evaluate(node.value));
  return Flow::kNext;
}

Flow Interpreter::execute(const ast::Capture& node, Text& out) {
  Value value;
  {
    const Frame frame(*this);
    Text text;
    if (const Flow flow = execute(node.body, text); flow != Flow::kNext) return flow;
    block_text_ = Value::string(std::move(text));
    value = evaluate(node.filters);
  }
  if (node.target != nullptr) {
    assign(node.target, value);
  } else {
    append_str(out, value);
  }
  return Flow::kNext;
}

Flow Interpreter::execute(const ast::With& node, Text& out) {
  std::vector<Value> values;
  values.reserve(node.bindings.size());
  for (const ast::Set& binding : node.bindings) values.push_back(evaluate(binding.value));
  const Frame frame(*this);
  for (std::size_t i = 0; i < values.size(); ++i) assign(node.bindings[i].target, values[i]);
  return execute(node.body, out);
}

Flow Interpreter::execute(const ast::Macro& node, Text& /*out*/) {
  scope_->set(node.name, make_macro(node));
  return Flow::kNext;
}

Flow Interpreter::execute(const ast::CallBlock& node, Text& out) {
  const Value callee = evaluate(node.call.callee);
  Arguments arguments = evaluate(node.call.arguments);
  arguments.named.emplace_back(program_.names[ast::kCaller], make_macro(node.caller));
  append_str(out, callee.as_object().call(arguments));
  return Flow::kNext;
}

void Interpreter::assign(ast::Expr target, const Value& value) {
  if (const auto* variable = std::get_if<ast::Variable>(&target->node)) {
    scope_->set(variable->name, value);
  } else if (const auto* member = std::get_if<ast::Attribute>(&target->node)) {
    const Value object = evaluate(member->object);
    if (!object.is_object()) object.fail_expecting("a namespace");
    object.as_object().set_attribute(member->name, value);
  } else {
    const std::vector<ast::Expr>& targets = std::get<ast::Sequence>(target->node).items;
    const Value list = iterate(value);
    const std::vector<Value>& items = list.as_list().items();
    if (items.size() != targets.size()) {
      throw TemplateError("cannot unpack {} values into {}", items.size(), targets.size());
    }
    spend_steps(items.size());
    for (std::size_t i = 0; i < items.size(); ++i) assign(targets[i], items[i]);
  }
}

// A copy, because the body may change the list.
std::vector<Value> Interpreter::loop_items(const ast::For& node, const Value& iterable) {
  std::vector<Value> items = iterate(iterable).as_list().items();
  if (node.condition == nullptr) return items;
  Allocation held;
  held.grow(items.size() * sizeof(Value));
  const Frame frame(*this);
  std::erase_if(items, [&](const Value& item) {
    assign(node.target, item);
    return !evaluate(node.condition).truthy();
  });
  return items;
}

Flow Interpreter::run_loop(const ast::For& node, const Value& iterable, std::size_t depth,
                           Text& out) {
  Loop::Recursion recursion;
  if (node.recursive) {
    recursion = [this, &node, depth, home = std::weak_ptr(scope_)](const Value& inner) {
      const Frame frame(*this, Frame::revisit(home));
      Text text;
      run_loop(node, inner, depth + 1, text);
      return Value::string(std::move(text));
    };
  }
  const auto loop = std::make_shared<Loop>(loop_items(node, iterable), depth, std::move(recursion));
  const Frame frame(*this);
  // As in Jinja, `else` runs unless some pass reached the end of the body.
  bool completed_a_pass = false;
  for (; !loop->done(); loop->advance()) {
    scope_->variables.clear();
    scope_->set(ast::kLoop, Value::object(loop));
    assign(node.target, loop->item());
    const Flow flow = execute(node.body, out);
    if (flow == Flow::kBreak) break;
    completed_a_pass = completed_a_pass || flow == Flow::kNext;
  }
  scope_->variables.clear();
  return completed_a_pass ? Flow::kNext : execute(node.otherwise, out);
}

Value Interpreter::make_macro(const ast::Macro& macro) {
  return make_function([this, &macro, home = std::weak_ptr(scope_)](const Arguments& arguments) {
    const Frame frame(*this, Frame::revisit(home));
    bind_parameters(macro, arguments);
    Text text;
    execute(macro.body, text);
    return Value::string(std::move(text));
  });
}

void Interpreter::bind_parameters(const ast::Macro& macro, const Arguments& arguments) {
  Dict named;
  for (const auto& [key, value] : arguments.named) named.set(key, value);
  const auto bind_named = [&](ast::Name name) {
    const Value* value = named.find(program_.names[name]);
    if (value == nullptr) return false;
    scope_->set(name, *value);
    named.erase(program_.names[name]);
    return true;
  };
  bind_named(ast::kCaller);
  for (std::size_t i = 0; i < macro.parameters.size(); ++i) {
    spend_steps();
    const auto [name, fallback] = macro.parameters[i];
    if (i < arguments.positional.size()) {
      scope_->set(name, arguments.positional[i]);
    } else if (!bind_named(name)) {
      scope_->set(
          name, fallback != nullptr ? evaluate(fallback) : Value::undefined(program_.names[name]));
    }
  }

  const std::string_view title = program_.names[macro.name].as_bytes();
  const std::size_t count = macro.parameters.size();
  if (macro.uses_varargs) {
    scope_->set(ast::kVarargs, Value::tuple(arguments.without_first(count).positional));
  } else if (arguments.positional.size() > count) {
    throw TemplateError("macro '{}' takes at most {} arguments", title, count);
  }
  if (macro.uses_kwargs) {
    scope_->set(ast::kKwargs, Value::dict(std::move(named)));
  } else if (named.size() > 0) {
    throw TemplateError("macro '{}' takes no argument '{:.80}'", title, named.key(0).as_bytes());
  }
}

}  // namespace sluice::text::jinja

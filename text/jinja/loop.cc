#include "text/jinja/loop.h"

#include "text/jinja/error.h"

namespace sluice::text::jinja {

Loop::Loop(std::vector<Value> items, std::size_t depth, Recursion recursion)
    : items_(Value::tuple(std::move(items))), depth_(depth), recursion_(std::move(recursion)) {}

Value Loop::attribute(const Value& name) {
  const std::string_view key = name.as_bytes();
  const std::vector<Value>& items = items_.as_list().items();
  if (key == "index0") return Value::count(index_);
  if (key == "index") return Value::count(index_ + 1);
  if (key == "first") return Value::boolean(index_ == 0);
  if (key == "last") return Value::boolean(index_ + 1 == items.size());
  if (key == "length") return Value::count(items.size());
  if (key == "revindex") return Value::count(items.size() - index_);
  if (key == "revindex0") return Value::count(items.size() - index_ - 1);
  if (key == "previtem" && index_ > 0) return items[index_ - 1];
  if (key == "nextitem" && index_ + 1 < items.size()) return items[index_ + 1];
  if (key == "depth0") return Value::count(depth_);
  if (key == "depth") return Value::count(depth_ + 1);
  if (key == "cycle") return make_function(std::bind_front(&Loop::cycle, shared_from_this()));
  if (key == "changed") return make_function(std::bind_front(&Loop::changed, shared_from_this()));
  return Value::undefined(name);
}

Value Loop::call(const Arguments& arguments) {
  if (!recursion_) throw TemplateError("only a recursive loop can be called");
  const auto [iterable] = arguments.bind("iterable");
  return recursion_(iterable);
}

Value Loop::cycle(const Arguments& arguments) const {
  if (arguments.positional.empty()) throw TemplateError("loop.cycle needs at least one item");
  return arguments.positional[index_ % arguments.positional.size()];
}

Value Loop::changed(const Arguments& arguments) {
  if (memory_.is_undefined()) memory_ = Value::dict({});
  const Value current = Value::tuple(arguments.positional);
  const Value* last = memory_.as_dict().find(Value::none());
  const bool differs = last == nullptr || !equal(*last, current);
  memory_.mutable_dict().set(Value::none(), current);
  return Value::boolean(differs);
}

}  // namespace sluice::text::jinja

// The methods of Python's list and dict.
#include <algorithm>

#include "text/jinja/builtins.h"
#include "text/jinja/error.h"
#include "text/jinja/operators.h"

namespace sluice::text::jinja {
namespace {

Value dict_get(const Value& self, const Arguments& arguments) {
  const auto [key, fallback] = arguments.bind("key", "default");
  if (const Value* entry = self.as_dict().find(key)) return *entry;
  return arguments.positional.size() > 1 ? fallback : Value::none();
}

Value dict_items(const Value& self, const Arguments& /*arguments*/) {
  return Value::list(items_of(self.as_dict()), ListKind::kView);
}

Value dict_keys(const Value& self, const Arguments& /*arguments*/) {
  return Value::list(iterate(self).as_list().items(), ListKind::kView);
}

Value dict_values(const Value& self, const Arguments& /*arguments*/) {
  const Dict& dict = self.as_dict();
  std::vector<Value> values;
  values.reserve(dict.size());
  for (std::size_t i = 0; i < dict.size(); ++i) values.push_back(dict.value(i));
  return Value::list(std::move(values), ListKind::kView);
}

Value dict_copy(const Value& self, const Arguments& /*arguments*/) {
  Dict copy;
  update(copy, {.positional = {self}});
  return Value::dict(std::move(copy));
}

Value dict_update(const Value& self, const Arguments& arguments) {
  update(self.mutable_dict(), arguments);
  return Value::none();
}

Value dict_pop(const Value& self, const Arguments& arguments) {
  const auto [key, fallback] = arguments.bind("key", "default");
  const Value* entry = self.as_dict().find(key);
  if (entry == nullptr && fallback.is_undefined()) throw TemplateError("no such key to pop");
  Value popped = entry != nullptr ? *entry : fallback;
  self.mutable_dict().erase(key);
  return popped;
}

Value dict_setdefault(const Value& self, const Arguments& arguments) {
  Value value = dict_get(self, arguments);
  const auto [key, fallback] = arguments.bind("key", "default");
  self.mutable_dict().set(key, value);
  return value;
}

Value list_count(const Value& self, const Arguments& arguments) {
  const auto [wanted] = arguments.bind("value");
  std::size_t count = 0;
  for (const Value& item : self.as_list().items()) count += equal(item, wanted) ? 1 : 0;
  return Value::count(count);
}

Value list_index(const Value& self, const Arguments& arguments) {
  const auto [wanted] = arguments.bind("value");
  const List& list = self.as_list();
  for (std::size_t i = 0; i < list.size(); ++i) {
    if (equal(list.items()[i], wanted)) return Value::count(i);
  }
  throw TemplateError("the value is not in the list");
}

Value list_copy(const Value& self, const Arguments& /*arguments*/) {
  return Value::list(self.as_list().items());
}

Value list_append(const Value& self, const Arguments& arguments) {
  const auto [item] = arguments.bind("object");
  self.mutable_list().insert(self.as_list().size(), item);
  return Value::none();
}

Value list_extend(const Value& self, const Arguments& arguments) {
  const auto [iterable] = arguments.bind("iterable");
  std::vector<Value> items = iterate(iterable).as_list().items();  // a copy: it may be `self`
  List& list = self.mutable_list();
  for (Value& item : items) list.insert(list.size(), std::move(item));
  return Value::none();
}

Value list_insert(const Value& self, const Arguments& arguments) {
  const auto [index, item] = arguments.bind("index", "object");
  const auto size = static_cast<std::int64_t>(self.as_list().size());
  const std::int64_t position = index.as_int() + (index.as_int() < 0 ? size : 0);
  self.mutable_list().insert(std::clamp<std::int64_t>(position, 0, size), item);
  return Value::none();
}

Value list_pop(const Value& self, const Arguments& arguments) {
  const auto [index] = arguments.bind("index");
  const auto size = static_cast<std::int64_t>(self.as_list().size());
  std::int64_t position = index.int_or(-1);
  if (position < 0) position += size;
  if (position < 0 || position >= size) throw TemplateError("no such item to pop");
  Value popped = self.as_list().items()[position];
  self.mutable_list().erase(position);
  return popped;
}

Value list_remove(const Value& self, const Arguments& arguments) {
  self.mutable_list().erase(list_index(self, arguments).as_int());
  return Value::none();
}

}  // namespace

Builtin find_in(const BuiltinTable& table, std::string_view name) {
  spend_bytes(name.size());
  const auto entry = table.find(name);
  return entry == table.end() ? nullptr : entry->second;
}

std::vector<Value> items_of(const Dict& dict) {
  std::vector<Value> items;
  items.reserve(dict.size());
  for (std::size_t i = 0; i < dict.size(); ++i) {
    items.push_back(Value::tuple({dict.key(i), dict.value(i)}));
  }
  return items;
}

void update(Dict& dict, const Arguments& arguments) {
  if (arguments.positional.size() > 1) throw TemplateError("expected at most one mapping");
  for (const Value& source : arguments.positional) {
    const Value pairs = source.is_dict() ? dict_items(source, {}) : iterate(source);
    for (const Value& pair : pairs.as_list().items()) {
      if (pair.as_list().size() != 2) throw TemplateError("expected pairs of key and value");
      dict.set(pair.as_list().items()[0], pair.as_list().items()[1]);
    }
  }
  for (const auto& [key, value] : arguments.named) dict.set(key, value);
}

Builtin find_method(const Value& self, std::string_view name) {
  static const BuiltinTable kDictMethods{{"copy", dict_copy},
                                         {"get", dict_get},
                                         {"items", dict_items},
                                         {"keys", dict_keys},
                                         {"values", dict_values}};
  static const BuiltinTable kListMethods{
      {"copy", list_copy}, {"count", list_count}, {"index", list_index}};
  if (self.is_dict()) return find_in(kDictMethods, name);
  if (self.is_list()) return find_in(kListMethods, name);
  return self.is_string() ? find_string_method(name) : nullptr;
}

Builtin find_mutator(const Value& self, std::string_view name) {
  static const BuiltinTable kDictMutators{
      {"pop", dict_pop}, {"setdefault", dict_setdefault}, {"update", dict_update}};
  static const BuiltinTable kListMutators{{"append", list_append},
                                          {"extend", list_extend},
                                          {"insert", list_insert},
                                          {"pop", list_pop},
                                          {"remove", list_remove}};
  if (self.is_dict()) return find_in(kDictMutators, name);
  return self.is_list() ? find_in(kListMutators, name) : nullptr;
}

}  // namespace sluice::text::jinja

// Filters on lists, dicts and whatever else a loop can visit.
#include <algorithm>
#include <charconv>

#include "text/jinja/builtins.h"
#include "text/jinja/error.h"
#include "text/jinja/format.h"
#include "text/jinja/operators.h"
#include "text/jinja/unicode.h"

namespace sluice::text::jinja {
namespace {

std::vector<Value> elements(const Value& self) {
  std::vector<Value> items = iterate(self).as_list().items();
  spend_steps(items.size());
  return items;
}

Value generator(std::vector<Value> items) {
  return Value::list(std::move(items), ListKind::kGenerator);
}

// Follows a path such as "function.name" or "0". Without a path, gives the item itself.
Value follow(Value item, const Value& path) {
  if (path.is_absent()) return item;
  if (!path.is_string()) return get_item(item, path);
  const std::string_view bytes = path.as_bytes();
  for (std::size_t begin = 0; begin <= bytes.size();) {
    const std::size_t end = std::min(bytes.find('.', begin), bytes.size());
    std::int64_t index = 0;
    const auto [stop, error] = std::from_chars(bytes.data() + begin, bytes.data() + end, index);
    const bool numeric = error == std::errc() && stop == bytes.data() + end;
    item = get_item(
        item, numeric ? Value::integer(index) : Value::string(path.as_text().slice(begin, end)));
    begin = end + 1;
  }
  return item;
}

std::vector<Value> elements_at(const Value& self, const Value& path) {
  std::vector<Value> items = elements(self);
  for (Value& item : items) item = follow(item, path);
  return items;
}

Value comparison_key(const Value& key, const Value& case_sensitive) {
  if (!key.is_string() || case_sensitive.truthy()) return key;
  return Value::string(change_case(key.as_text(), Case::kLower));
}

struct Keyed {
  Value key;
  Value item;
};

std::vector<Keyed> with_keys(const Value& self, const Value& path, const Value& case_sensitive) {
  std::vector<Keyed> keyed;
  for (const Value& item : elements(self)) {
    keyed.push_back({.key = comparison_key(follow(item, path), case_sensitive), .item = item});
  }
  return keyed;
}

std::vector<Value> sorted(const std::vector<Keyed>& keyed, bool reverse) {
  std::vector<const Keyed*> order;
  order.reserve(keyed.size());
  for (const Keyed& entry : keyed) order.push_back(&entry);
  std::ranges::stable_sort(order, [reverse](const Keyed* a, const Keyed* b) {
    return reverse ? less(b->key, a->key) : less(a->key, b->key);
  });
  std::vector<Value> items;
  items.reserve(keyed.size());
  for (const Keyed* entry : order) items.push_back(entry->item);
  return items;
}

Value sort(const Value& self, const Arguments& arguments) {
  const auto [reverse, case_sensitive, attribute] =
      arguments.bind("reverse", "case_sensitive", "attribute");
  const Value paths = attribute.is_string() ? find_string_method("split")(
                                                  attribute, {.positional = {Value::string(",")}})
                                            : Value::list({attribute});
  std::vector<Keyed> keyed;
  for (const Value& item : elements(self)) {
    std::vector<Value> keys;
    for (const Value& path : paths.as_list().items()) {
      keys.push_back(comparison_key(follow(item, path), case_sensitive));
    }
    keyed.push_back({.key = Value::list(std::move(keys)), .item = item});
  }
  return Value::list(sorted(keyed, reverse.truthy()));
}

Value dictsort(const Value& self, const Arguments& arguments) {
  const auto [case_sensitive, by, reverse] = arguments.bind("case_sensitive", "by", "reverse");
  const std::string_view part = by.is_absent() ? "key" : by.as_bytes();
  if (part != "key" && part != "value") throw TemplateError("dictsort sorts by key or by value");
  const Value pairs = Value::list(items_of(self.as_dict()));
  const Value index = Value::integer(part == "key" ? 0 : 1);
  return Value::list(sorted(with_keys(pairs, index, case_sensitive), reverse.truthy()));
}

Value groupby(const Value& self, const Arguments& arguments) {
  const auto [path, case_sensitive] = arguments.bind("attribute", "case_sensitive");
  const std::vector<Value> items = sorted(with_keys(self, path, case_sensitive), false);
  std::vector<Value> groups;
  for (auto begin = items.begin(); begin != items.end();) {
    const Value label = follow(*begin, path);
    const Value key = comparison_key(label, case_sensitive);
    const auto end = std::find_if(begin + 1, items.end(), [&](const Value& item) {
      return !equal(comparison_key(follow(item, path), case_sensitive), key);
    });
    groups.push_back(Value::tuple({label, Value::list({begin, end})}));
    begin = end;
  }
  return Value::list(std::move(groups));
}

Value unique(const Value& self, const Arguments& arguments) {
  const auto [case_sensitive, path] = arguments.bind("case_sensitive", "attribute");
  Dict seen;
  std::vector<Value> items;
  for (const auto& [key, item] : with_keys(self, path, case_sensitive)) {
    seen.set(key, {});
    if (seen.size() > items.size()) items.push_back(item);
  }
  return generator(std::move(items));
}

template <bool kLargest>
Value extreme(const Value& self, const Arguments& arguments) {
  const auto [case_sensitive, path] = arguments.bind("case_sensitive", "attribute");
  const std::vector<Keyed> keyed = with_keys(self, path, case_sensitive);
  if (keyed.empty()) return {};
  return (kLargest ? std::ranges::max_element(keyed, less, &Keyed::key)
                   : std::ranges::min_element(keyed, less, &Keyed::key))
      ->item;
}

Value sum(const Value& self, const Arguments& arguments) {
  const auto [path, start] = arguments.bind("attribute", "start");
  Value total = start.is_undefined() ? Value::integer(0) : start;
  for (const Value& item : elements_at(self, path)) total = apply(Operator::kAdd, total, item);
  return total;
}

Value join_filter(const Value& self, const Arguments& arguments) {
  const auto [separator, path] = arguments.bind("d", "attribute");
  return Value::string(join(elements_at(self, path), to_str(separator).as_text()));
}

Value map(const Value& self, const Arguments& arguments) {
  if (!self.truthy()) return generator({});
  if (arguments.positional.empty()) {
    const auto [path, fallback] = arguments.bind("attribute", "default");
    path.require_defined();
    std::vector<Value> items = elements_at(self, path);
    for (Value& item : items) {
      if (item.is_undefined() && !fallback.is_absent()) item = fallback;
    }
    return generator(std::move(items));
  }
  const Nesting nesting;  // the filter may be map itself
  const std::string_view name = arguments.positional.front().as_bytes();
  const Builtin filter = find_filter(name);
  if (filter == nullptr) throw TemplateError("unsupported filter '{:.80}'", name);
  const Arguments rest = arguments.without_first(1);
  const Value items = iterate(self);
  std::vector<Value> results;
  Allocation held;
  for (const Value& item : items.as_list().items()) {
    held.grow(sizeof(Value));
    results.push_back(filter(item, rest));
  }
  return generator(std::move(results));
}

// The arguments are a path if kByAttribute, then optionally a test and its arguments.
template <bool kKeep, bool kByAttribute>
Value choose(const Value& self, const Arguments& arguments) {
  if (!self.truthy()) return generator({});
  const std::size_t test_index = kByAttribute ? 1 : 0;
  if (arguments.positional.size() < test_index) throw TemplateError("expected an attribute name");
  const Value path = kByAttribute ? arguments.positional.front() : Value();
  Builtin test = nullptr;
  if (arguments.positional.size() > test_index) {
    const std::string_view name = arguments.positional[test_index].as_bytes();
    test = find_test(name);
    if (test == nullptr) throw TemplateError("unsupported test '{:.80}'", name);
  }
  const Arguments rest = arguments.without_first(test_index + 1);
  std::vector<Value> items = elements(self);
  std::erase_if(items, [&](const Value& item) {
    const Value subject = follow(item, path);
    return (test != nullptr ? test(subject, rest) : subject).truthy() != kKeep;
  });
  return generator(std::move(items));
}

Value batch(const Value& self, const Arguments& arguments) {
  const auto [given_size, fill] = arguments.bind("linecount", "fill_with");
  if (given_size.as_int() < 1) throw TemplateError("the size of a batch must be positive");
  const auto size = static_cast<std::size_t>(given_size.as_int());
  std::vector<Value> batches;
  std::vector<Value> current;
  for (Value& item : elements(self)) {
    current.push_back(std::move(item));
    if (current.size() == size) batches.push_back(Value::list(std::exchange(current, {})));
  }
  if (!current.empty()) {
    if (!fill.is_absent()) {
      require_room(size, sizeof(Value));
      current.resize(size, fill);
    }
    batches.push_back(Value::list(std::move(current)));
  }
  return generator(std::move(batches));
}

Value reverse(const Value& self, const Arguments& /*arguments*/) {
  if (self.is_string()) return get_slice(self, Value::none(), Value::none(), Value::integer(-1));
  std::vector<Value> items = elements(self);
  std::ranges::reverse(items);
  return generator(std::move(items));
}

template <bool kLast>
Value end_item(const Value& self, const Arguments& /*arguments*/) {
  if (self.is_string()) return get_item(self, Value::integer(kLast ? -1 : 0));
  const Value list = iterate(self);
  const std::vector<Value>& items = list.as_list().items();
  if (items.empty()) return {};
  return kLast ? items.back() : items.front();
}

Value items_filter(const Value& self, const Arguments& /*arguments*/) {
  return generator(self.is_undefined() ? std::vector<Value>() : items_of(self.as_dict()));
}

Value length_filter(const Value& self, const Arguments& /*arguments*/) {
  return Value::count(length(self));
}

Value list_filter(const Value& self, const Arguments& /*arguments*/) {
  return Value::list(elements(self));
}

}  // namespace

Builtin find_sequence_filter(std::string_view name) {
  static const BuiltinTable kFilters{
      {"batch", batch},
      {"count", length_filter},
      {"dictsort", dictsort},
      {"first", end_item<false>},
      {"groupby", groupby},
      {"items", items_filter},
      {"join", join_filter},
      {"last", end_item<true>},
      {"length", length_filter},
      {"list", list_filter},
      {"map", map},
      {"max", extreme<true>},
      {"min", extreme<false>},
      {"reject", choose<false, false>},
      {"rejectattr", choose<false, true>},
      {"reverse", reverse},
      {"select", choose<true, false>},
      {"selectattr", choose<true, true>},
      {"sort", sort},
      {"sum", sum},
      {"unique", unique},
  };
  return find_in(kFilters, name);
}

}  // namespace sluice::text::jinja

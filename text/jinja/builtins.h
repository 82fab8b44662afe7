// Filters, tests, methods and global functions, by name. Each look-up gives null if there is none.
#pragma once

#include <span>
#include <string_view>
#include <unordered_map>

#include "text/jinja/value.h"

namespace sluice::text::jinja {

// `self` is what is filtered, tested or called on.
using Builtin = Value (*)(const Value& self, const Arguments& arguments);

Builtin find_filter(std::string_view name);
Builtin find_test(std::string_view name);
Builtin find_method(const Value& self, std::string_view name);

// append, pop and the like, which transformers' sandbox hides. They can be called, because some
// published templates need them, but stay undefined as attributes.
Builtin find_mutator(const Value& self, std::string_view name);

// Undefined if there is none.
Value find_global(std::string_view name);

// What follows is shared among the files that define the builtins.

using BuiltinTable = std::unordered_map<std::string_view, Builtin>;

Builtin find_in(const BuiltinTable& table, std::string_view name);
Builtin find_sequence_filter(std::string_view name);
Builtin find_string_method(std::string_view name);

Text join(std::span<const Value> items, const Text& separator);
std::vector<Value> split_lines(const Text& text, bool keep_ends);
std::vector<Value> items_of(const Dict& dict);

// dict.update(): a mapping or pairs, and then the named arguments.
void update(Dict& dict, const Arguments& arguments);

}  // namespace sluice::text::jinja

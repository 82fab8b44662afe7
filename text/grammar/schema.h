// A JSON Schema, checked and reduced to the constraints that can be enforced.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/grammar/numbers.h"

namespace sluice::text::grammar {

using Types = unsigned;
inline constexpr Types kNull = 1U << 0U;
inline constexpr Types kFalse = 1U << 1U;
inline constexpr Types kTrue = 1U << 2U;
inline constexpr Types kInteger = 1U << 3U;
inline constexpr Types kFraction = 1U << 4U;  // any other number
inline constexpr Types kString = 1U << 5U;
inline constexpr Types kArray = 1U << 6U;
inline constexpr Types kObject = 1U << 7U;
inline constexpr Types kAnyType = (1U << 8U) - 1;

struct Schema;
using Schemas = std::vector<const Schema*>;

// Each constraint binds only the values of its own type. A null pointer admits anything.
struct Schema {
  std::string path;  // a JSON pointer, for errors
  Types types = kAnyType;

  NumberLimits numbers;

  std::optional<Dfa> strings;
  const Dfa* format = nullptr;  // unlike `strings`, it leaves out some valid ones
  Count length;

  Schemas first_items;
  const Schema* other_items = nullptr;
  Count items;

  bool lists_properties = false;
  std::vector<std::string> property_order;
  std::map<std::string, const Schema*> properties;
  std::vector<std::pair<Dfa, const Schema*>> pattern_properties;
  const Schema* other_properties = nullptr;
  const Schema* property_names = nullptr;
  std::vector<std::string> required;
  Count members;

  bool constrains = false;  // whether any of the above was set
  Schemas all_of;           // with what $ref names
  std::vector<Schemas> any_of;
  Schemas one_of;
};

struct SchemaDocument {
  std::deque<Schema> schemas;  // the root comes first
  std::map<std::string, Dfa> formats;
};

// Throws Error. If `strict`, it does so for any keyword that is malformed or cannot be enforced.
SchemaDocument read_schema(std::string_view json, bool strict);

[[noreturn]] void refuse_keyword(const Schema& schema, std::string_view keyword,
                                 std::string_view why);

}  // namespace sluice::text::grammar

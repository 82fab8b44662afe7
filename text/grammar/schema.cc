#include "text/grammar/schema.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <span>
#include <unordered_map>

#include "text/grammar/budget.h"
#include "text/grammar/client_json.h"
#include "text/grammar/formats.h"
#include "text/grammar/regex.h"

namespace sluice::text::grammar {
namespace {

// Part of the whole, so that a schema that is not strict can go on without one pattern.
constexpr std::int64_t kPatternBudget = 1'500'000;

constexpr int kLargestCount = 1 << 30;

// Every other keyword that constrains a value is enforced. Unknown ones are annotations.
constexpr std::string_view kUnenforced[] = {
    "$dynamicRef",       "$recursiveRef",    "contains",         "dependencies",
    "dependentRequired", "dependentSchemas", "unevaluatedItems", "unevaluatedProperties",
};

void require(bool condition, std::string_view expected) {
  if (!condition) throw Error("it must be {}", expected);
}

const Json* member(const Json& object, const std::string& key) {
  spend(std::ssize(object) / 4);
  const auto found = object.find(key);
  return found == object.end() ? nullptr : &*found;
}

const std::string& to_string(const Json& value) {
  require(value.is_string(), "a string");
  return value.get_ref<const std::string&>();
}

Number to_number(const Json& value) {
  require(value.is_number(), "a number");
  if (value.is_number_unsigned()) return value.get<std::uint64_t>();
  return value.is_number_integer() ? Number(value.get<std::int64_t>()) : value.get<double>();
}

int to_count(const Json& value) {
  const Number count = to_number(value);
  require(count >= 0 && count == std::trunc(count), "a whole number");
  return static_cast<int>(std::min<Number>(count, kLargestCount));
}

Types to_types(const Json& value) {
  static const std::map<std::string_view, Types> kNames = {
      {"null", kNull},     {"boolean", kFalse | kTrue}, {"integer", kInteger},
      {"string", kString}, {"array", kArray},           {"number", kInteger | kFraction},
      {"object", kObject}};
  Types types = 0;
  for (const Json& name : value) {  // a lone string is its own only element
    const auto named = kNames.find(to_string(name));
    require(named != kNames.end(), "null, boolean, integer, number, string, array or object");
    types |= named->second;
  }
  require(types != 0, "a type or a list of them");
  return types;
}

Dfa to_pattern(std::string_view pattern) {
  const Budget budget(kPatternBudget);
  return containing_match(pattern);
}

// Undoes a URI's %XX, or with `~`, a JSON pointer's ~0 and ~1.
std::string unescaped(std::string_view text, char escape) {
  const std::size_t digits = escape == '%' ? 2 : 1;
  std::string plain;
  for (std::size_t at = 0; at < text.size(); ++at) {
    plain += text[at];
    if (text[at] != escape) continue;
    const std::string_view hex = text.substr(at + 1, digits);
    unsigned code = 0;
    std::from_chars(hex.begin(), hex.end(), code, 16);
    plain.back() = escape == '%' ? static_cast<char>(code) : "~/"[code % 2];
    at += digits;
  }
  return plain;
}

class Reader {
 public:
  Reader(const Json& root, bool strict) : root_(root), strict_(strict) { index(root); }

  // A queue, not recursion, since references may chain without limit.
  SchemaDocument read() && {
    schema_of(root_, "#");
    while (!unread_.empty()) {
      const auto [json, schema] = unread_.front();
      unread_.pop_front();
      read_keywords(*json, *schema);
    }
    return std::move(document_);
  }

 private:
  void index(const Json& value) {
    spend(1);
    if (!value.is_structured()) return;
    for (const Json& child : value) index(child);
    if (!value.is_object()) return;
    if (const Json* anchor = member(value, "$anchor"); anchor && anchor->is_string()) {
      const auto [entry, added] = anchors_.try_emplace(to_string(*anchor), &value);
      if (!added) entry->second = nullptr;
    }
    const Json* id = member(value, "$id");
    if (id && id->is_string() && &value != &root_) has_inner_ids_ = true;
  }

  Schema& add(std::string path) {
    spend(40 + std::ssize(path) / 4);
    return document_.schemas.emplace_back(Schema{.path = std::move(path)});
  }

  const Schema* schema_of(const Json& json, std::string path) {
    require(json.is_object() || json.is_boolean(), "a schema: an object, true or false");
    Schema*& schema = schemas_[&json];
    if (schema) return schema;
    schema = &add(std::move(path));
    if (json.is_object()) unread_.emplace_back(&json, schema);
    if (json == false) *schema = {.types = 0, .constrains = true};
    return schema;
  }

  Schemas schemas_of(const Json& list, const std::string& path) {
    require(list.is_array(), "an array of schemas");
    Schemas schemas;
    for (const Json& json : list) {
      schemas.push_back(schema_of(json, fmt::format("{}/{}", path, schemas.size())));
    }
    return schemas;
  }

  void read_keywords(const Json& json, Schema& schema) {
    for (const auto& [key, value] : json.items()) {
      try {
        const Keyword keyword{json, key, value, fmt::format("{}/{}", schema.path, key)};
        spend(std::ssize(keyword.path) / 8);
        schema.constrains |= read_value(keyword, schema) || read_number(keyword, schema.numbers) ||
                             read_count(keyword, schema) || read_array(keyword, schema) ||
                             read_object(keyword, schema);
        read_logic(keyword, schema);
      } catch (const Error& error) {
        spend(200);  // which throws if it was the whole budget that ran out
        if (strict_) refuse_keyword(schema, key, error.what());
      }
    }
  }

  struct Keyword {
    const Json& owner;
    const std::string& name;
    const Json& value;
    std::string path;
  };

  // These return whether the keyword was theirs.

  bool read_value(const Keyword& keyword, Schema& schema) {
    const auto& [owner, name, value, path] = keyword;
    if (name == "type") {
      schema.types &= to_types(value);
    } else if (name == "not") {
      schema.types &= ~negated_types(value);
    } else if (name == "pattern") {
      schema.strings = to_pattern(to_string(value));
    } else if (name == "format") {
      schema.format = format(to_string(value));
    } else {
      return false;
    }
    return true;
  }

  static Types negated_types(const Json& value) {
    if (value.is_boolean()) return value == true ? kAnyType : 0;
    if (value.is_object() && value.empty()) return kAnyType;
    const Json* type = value.is_object() && value.size() == 1 ? member(value, "type") : nullptr;
    const Types types = type ? to_types(*type) : 0;
    if (types == 0 || (types & (kInteger | kFraction)) == kInteger) {
      throw Error("only a type other than integer can be negated");
    }
    return types;
  }

  const Dfa* format(const std::string& name) {
    const std::optional<std::string> pattern = format_pattern(name);
    if (!pattern) return nullptr;
    if (pattern->empty()) throw Error("{} is not supported", name);
    if (!document_.formats.contains(name)) document_.formats.emplace(name, matching(*pattern));
    return &document_.formats.at(name);
  }

  static bool read_number(const Keyword& keyword, NumberLimits& limits) {
    const auto& [owner, name, value, path] = keyword;
    if (name == "multipleOf") {
      const std::optional<Step> step = as_step(to_number(value));
      require(step.has_value(), "positive, with digits that make at most 1000, as in 25 or 0.125");
      limits.steps.push_back(*step);
      return true;
    }
    const bool lower = name == "minimum" || name == "exclusiveMinimum";
    if (!lower && name != "maximum" && name != "exclusiveMaximum") return false;

    const Json* bound = &value;
    const bool exclusive = name.starts_with("exclusive");
    if (exclusive && value.is_boolean()) {  // as in draft 4
      bound = member(owner, lower ? "minimum" : "maximum");
      if (value == false || !bound) return true;
    }
    const Number limit = exclusive ? next_number(to_number(*bound), lower) : to_number(*bound);
    limits.narrow(lower ? NumberLimits{.min = limit} : NumberLimits{.max = limit});
    return true;
  }

  static bool read_count(const Keyword& keyword, Schema& schema) {
    const bool lower = keyword.name.starts_with("min");
    if (!lower && !keyword.name.starts_with("max")) return false;
    const std::string_view what = std::string_view(keyword.name).substr(3);
    for (const auto& [name, count] :
         {std::pair("Length", &schema.length), std::pair("Items", &schema.items),
          std::pair("Properties", &schema.members)}) {
      if (what != name) continue;
      (lower ? count->min : count->max) = to_count(keyword.value);
      return true;
    }
    return false;
  }

  bool read_array(const Keyword& keyword, Schema& schema) {
    const auto& [owner, name, value, path] = keyword;
    if (name == "prefixItems" || (name == "items" && value.is_array())) {
      require(schema.first_items.empty(), "the only list of items");
      schema.first_items = schemas_of(value, path);
    } else if (name == "items") {
      schema.other_items = schema_of(value, path);
    } else if (name == "additionalItems") {
      const Json* items = member(owner, "items");
      if (items && items->is_array()) schema.other_items = schema_of(value, path);
    } else {
      return false;
    }
    return true;
  }

  bool read_object(const Keyword& keyword, Schema& schema) {
    const auto& [owner, name, value, path] = keyword;
    if (name == "properties") {
      require(value.is_object(), "an object");
      schema.lists_properties = true;
      for (const auto& [key, json] : value.items()) {
        schema.properties.emplace(key, schema_of(json, fmt::format("{}/{}", path, key)));
        schema.property_order.push_back(key);
      }
    } else if (name == "patternProperties") {
      require(value.is_object(), "an object");
      for (const auto& [key, json] : value.items()) {
        const Schema* matched = schema_of(json, fmt::format("{}/{}", path, key));
        schema.pattern_properties.emplace_back(to_pattern(key), matched);
      }
    } else if (name == "additionalProperties") {
      schema.other_properties = schema_of(value, path);
    } else if (name == "propertyNames") {
      schema.property_names = schema_of(value, path);
    } else if (name == "required") {
      require(value.is_array(), "an array of names");
      for (const Json& key : value) schema.required.push_back(to_string(key));
    } else {
      return false;
    }
    return true;
  }

  void read_logic(const Keyword& keyword, Schema& schema) {
    const auto& [owner, name, value, path] = keyword;
    if (name == "$ref") {
      schema.all_of.push_back(schema_of(resolve(to_string(value)), to_string(value)));
    } else if (name == "allOf") {
      std::ranges::copy(schemas_of(value, path), std::back_inserter(schema.all_of));
    } else if (name == "anyOf" || name == "oneOf") {
      require(!value.empty(), "an array of schemas");
      schema.any_of.push_back(schemas_of(value, path));
      if (name == "oneOf") schema.one_of = schema.any_of.back();
    } else if (name == "const") {
      schema.any_of.push_back(constants({&value, 1}));
    } else if (name == "enum") {
      require(value.is_array(), "an array");
      schema.any_of.push_back(constants(value.get_ref<const Json::array_t&>()));
    } else if (std::ranges::count(kUnenforced, name) > 0 ||
               (name == "uniqueItems" && value != false) ||
               (name == "if" && (member(owner, "then") || member(owner, "else")))) {
      throw Error("it is not supported");
    }
  }

  const Json& resolve(std::string_view reference) const {
    if (has_inner_ids_) throw Error("a subschema has an $id, which is not supported");
    if (const Json* id = member(root_, "$id"); id && id->is_string()) {
      const std::string_view base = to_string(*id);
      if (reference == base) return root_;
      if (reference.substr(0, reference.find('#')) == base) reference.remove_prefix(base.size());
    }
    require(reference.starts_with('#'), "within this schema, as in #/$defs/name");

    const std::string pointer = unescaped(reference.substr(1), '%');
    const Json* target = &root_;
    if (!pointer.empty() && !pointer.starts_with('/')) {
      target = anchors_.contains(pointer) ? anchors_.at(pointer) : nullptr;
    } else {
      for (std::size_t slash = 0; target && slash < pointer.size();) {
        const std::size_t start = slash + 1;
        slash = pointer.find('/', start);
        target = child(*target, unescaped(pointer.substr(start, slash - start), '~'));
      }
    }
    if (!target) throw Error("there is nothing at {:.200}", reference);
    return *target;
  }

  static const Json* child(const Json& parent, const std::string& key) {
    if (!parent.is_array()) return member(parent, key);
    std::size_t index = parent.size();
    const char* end = std::from_chars(key.data(), key.data() + key.size(), index).ptr;
    return *end == '\0' && index < parent.size() ? &parent[index] : nullptr;
  }

  // Alternatives that admit exactly these values. One holds all the scalars.
  Schemas constants(std::span<const Json> values) {
    Schema& scalars = add("");
    scalars = {.types = 0, .constrains = true};
    Schemas all = {&scalars};
    Nfa strings = Nfa::nothing();
    Nfa numbers = Nfa::nothing();
    for (const Json& value : values) {
      if (value.is_structured()) {
        all.push_back(structured_constant(value));
      } else if (value.is_string()) {
        scalars.types |= kString;
        strings |= Nfa(to_string(value));
      } else if (value.is_number()) {
        scalars.types |= kInteger | kFraction;
        numbers |= Nfa(decimal(to_number(value)));
      } else {
        scalars.types |= value.is_null() ? kNull : value == true ? kTrue : kFalse;
      }
    }
    scalars.strings = strings.determinized();
    scalars.numbers.values = numbers.determinized();
    return all;
  }

  const Schema* structured_constant(const Json& value) {
    Schema& schema = add("");
    const Count size{static_cast<int>(value.size()), static_cast<int>(value.size())};
    schema = {.types = value.is_array() ? kArray : kObject, .items = size, .constrains = true};
    for (const auto& [key, json] : value.items()) {
      Schema& element = add("");
      element.any_of.push_back(constants({&json, 1}));
      if (value.is_array()) {
        schema.first_items.push_back(&element);
      } else {
        schema.properties.emplace(key, &element);
        schema.property_order.push_back(key);
      }
    }
    schema.required = schema.property_order;
    schema.other_properties = constants({}).front();
    return &schema;
  }

  const Json& root_;
  bool strict_;
  bool has_inner_ids_ = false;
  std::map<std::string, const Json*> anchors_;  // null for one that is ambiguous
  std::unordered_map<const Json*, Schema*> schemas_;
  std::deque<std::pair<const Json*, Schema*>> unread_;
  SchemaDocument document_;
};

}  // namespace

SchemaDocument read_schema(std::string_view json, bool strict) {
  return Reader(parse_client_json(json), strict).read();
}

void refuse_keyword(const Schema& schema, std::string_view keyword, std::string_view why) {
  throw Error("cannot enforce `{}` at {:.200}: {}. Remove it, or turn `strict` off", keyword,
              schema.path, why);
}

}  // namespace sluice::text::grammar

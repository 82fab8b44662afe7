#include "server/chat/tool_set.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

#include "base/error.h"

namespace sluice::server {
namespace {

using text::jinja::Value;

constexpr JsonTypes kNull = 2;
constexpr JsonTypes kBoolean = 4;
constexpr JsonTypes kInteger = 8;
constexpr JsonTypes kFraction = 16;
constexpr JsonTypes kArray = 32;
constexpr JsonTypes kObject = 64;

// Undefined unless `object` is a dict with that key.
Value member(const Value& object, std::string_view key) {
  const Value* found = object.is_dict() ? object.as_dict().find(Value::string(key)) : nullptr;
  return found != nullptr ? *found : Value();
}

JsonTypes type_named(const Value& name) {
  constexpr std::array<std::pair<std::string_view, JsonTypes>, 7> kNames{
      {{"string", kStringType},
       {"null", kNull},
       {"boolean", kBoolean},
       {"integer", kInteger},
       {"number", kInteger | kFraction},
       {"array", kArray},
       {"object", kObject}}};
  for (const auto& [spelling, types] : kNames) {
    if (name.is_string() && name.as_bytes() == spelling) return types;
  }
  return kAnyType;
}

// Finds the types that a schema admits, erring towards more. Any schema costs bounded work.
class TypeFinder {
 public:
  explicit TypeFinder(Value root) : root_(std::move(root)) {}

  // Those of the value itself, or of its member `key`.
  JsonTypes find(const Value& schema, std::optional<std::string_view> key = std::nullopt) {
    if (schema.kind() == Value::Kind::kBool && !schema.truthy()) return 0;
    if (!schema.is_dict() || --visits_left_ < 0) return kAnyType;
    const auto find_in = [&](const Value& part) { return find(part, key); };
    JsonTypes types = key ? of_member(schema, *key) : of_value(schema);
    types &= find_in(resolve(member(schema, "$ref")));
    types &= either(member(schema, "anyOf"), find_in);
    types &= either(member(schema, "oneOf"), find_in);
    for (const Value& part : items(member(schema, "allOf"))) types &= find_in(part);
    return types;
  }

 private:
  static constexpr std::size_t kMaxItems = 256;

  // None if there are too many. They live as long as the root.
  static std::span<const Value> items(const Value& list) {
    if (!list.is_list() || list.as_list().size() > kMaxItems) return {};
    return list.as_list().items();
  }

  static JsonTypes either(const Value& list, const auto& types_of) {
    JsonTypes types = items(list).empty() ? kAnyType : 0;
    for (const Value& item : items(list)) types |= types_of(item);
    return types;
  }

  static JsonTypes of_value(const Value& schema) {
    const Value type = member(schema, "type");
    JsonTypes types = type.is_list() ? either(type, type_named) : type_named(type);
    if (member(schema, "nullable").truthy()) types |= kNull;
    return types & either(member(schema, "enum"), type_of) & type_of(member(schema, "const"));
  }

  JsonTypes of_member(const Value& schema, std::string_view key) {
    const Value property = member(member(schema, "properties"), key);
    if (!property.is_undefined()) return find(property);
    if (member(schema, "patternProperties").truthy()) return kAnyType;
    return find(member(schema, "additionalProperties"));
  }

  Value resolve(const Value& reference) const {
    constexpr std::size_t kMaxBytes = 1024;
    std::string_view path = reference.is_string() ? reference.as_bytes() : "";
    if (!path.starts_with('#') || path.size() > kMaxBytes) return {};
    Value target = root_;
    for (path.remove_prefix(1); path.starts_with('/');) {
      const std::string_view step = path.substr(1, path.find('/', 1) - 1);
      path.remove_prefix(1 + step.size());
      std::size_t index = kMaxItems;
      std::from_chars(step.data(), step.data() + step.size(), index);
      target = index < items(target).size() ? items(target)[index] : member(target, step);
    }
    return path.empty() ? target : Value();
  }

  Value root_;
  int visits_left_ = 128;
};

Tool read_tool(const Value& entry, std::size_t index) {
  const auto refuse = [&](std::string_view path, std::string_view rule) {
    const std::string field = fmt::format("tools[{}].{}", index, path);
    return RequestError(Fault::kInvalid, field, "{} must be {}", field, rule);
  };
  const Value function = member(entry, "function");
  if (!function.is_dict()) throw refuse("function", "an object");
  const Value name = member(function, "name");
  if (!name.is_string() || !is_tool_name(name.as_bytes())) {
    throw refuse("function.name", R"(a string of 1 to 256 bytes, without spaces or <>[]{}"\)");
  }
  const Value description = member(function, "description");
  if (!description.is_absent() && !description.is_string()) {
    throw refuse("function.description", "a string");
  }
  const Value parameters = member(function, "parameters");
  if (!parameters.is_absent() && !parameters.is_dict()) {
    throw refuse("function.parameters", "a JSON Schema object");
  }
  const Value strict = member(function, "strict");
  if (!strict.is_absent() && strict.kind() != Value::Kind::kBool) {
    throw refuse("function.strict", "true or false");
  }
  return {.name = std::string(name.as_bytes()),
          .parameters = parameters.is_dict() ? parameters : Value(),
          .strict = strict.truthy()};
}

}  // namespace

JsonTypes type_of(const Value& value) {
  switch (value.kind()) {
    case Value::Kind::kString: return kStringType;
    case Value::Kind::kNone: return kNull;
    case Value::Kind::kBool: return kBoolean;
    case Value::Kind::kInt: return kInteger;
    case Value::Kind::kFloat: return value.is_big_integer() ? kInteger : kFraction;
    case Value::Kind::kList: return kArray;
    case Value::Kind::kDict: return kObject;
    default: return kAnyType;
  }
}

bool is_tool_name(std::string_view name) {
  constexpr std::size_t kMaxBytes = 256;
  return !name.empty() && name.size() <= kMaxBytes &&
         name.find_first_of(R"(<>[]{}"\)") == std::string_view::npos &&
         std::ranges::all_of(name, [](unsigned char byte) { return byte > ' '; });
}

JsonTypes Tool::argument_types(std::string_view key) const {
  const JsonTypes types = TypeFinder(parameters).find(parameters, key);
  return types != 0 ? types : kAnyType;
}

ToolSet::ToolSet(const Value& tools) {
  for (const Value& entry : tools.as_list().items()) {
    const std::size_t index = tools_.size();
    const Tool& tool = tools_.emplace_back(read_tool(entry, index));
    if (!positions_.emplace(tool.name, index).second) {
      throw RequestError(Fault::kInvalid, "tools",
                         "tools holds two tools named '{}'; give each its own name", tool.name);
    }
  }
}

const Tool* ToolSet::find(std::string_view name) const {
  const auto position = positions_.find(name);
  return position == positions_.end() ? nullptr : &tools_[position->second];
}

void check_tool_choice(const ToolChoice& choice, const ToolSet* tools) {
  const bool named = choice.mode == ToolChoice::Mode::kNamed;
  if (tools == nullptr && (named || choice.mode == ToolChoice::Mode::kRequired)) {
    throw RequestError(Fault::kInvalid, "tool_choice",
                       "tool_choice asks for a tool call, so tools must hold at least one tool");
  }
  if (named && tools->find(choice.name) == nullptr) {
    throw RequestError(Fault::kInvalid, "tool_choice",
                       "tool_choice names '{}', which is not among the tools",
                       is_tool_name(choice.name) ? choice.name : "...");
  }
}

}  // namespace sluice::server

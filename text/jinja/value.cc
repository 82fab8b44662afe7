#include "text/jinja/value.h"

#include <algorithm>
#include <bit>

#include "text/jinja/error.h"

namespace sluice::text::jinja {
namespace {

class Function final : public Object {
 public:
  explicit Function(std::function<Value(const Arguments&)> body) : body_(std::move(body)) {}

  std::string_view type_name() const override { return "function"; }
  bool is_callable() const override { return true; }
  Value call(const Arguments& arguments) override { return body_(arguments); }

 private:
  std::function<Value(const Arguments&)> body_;
};

// A Text pays for its bytes, and this for the rest of a string value.
struct SharedText {
  explicit SharedText(Text contents) : text(std::move(contents)) { header.grow(sizeof(*this)); }

  Text text;
  Allocation header;
};

const Text& text_of(const std::shared_ptr<void>& shared) {
  return static_cast<const SharedText*>(shared.get())->text;
}

bool equal_dicts(const Dict& left, const Dict& right) {
  if (left.size() != right.size()) return false;
  for (std::size_t i = 0; i < left.size(); ++i) {
    const Value* other = right.find(left.key(i));
    if (other == nullptr || !equal(left.value(i), *other)) return false;
  }
  return true;
}

}  // namespace

// Copying and destroying are out of line because they are everywhere, and slow to compile.
Value::Value(const Value& other) noexcept = default;
Value::~Value() = default;

Value& Value::operator=(Value other) noexcept {
  kind_ = other.kind_;
  scalar_ = other.scalar_;
  shared_.swap(other.shared_);
  return *this;
}

Value::Value(Kind kind, std::int64_t scalar, std::shared_ptr<void> shared)
    : kind_(kind), scalar_(scalar), shared_(std::move(shared)) {}

Value Value::undefined(const Value& name) {
  return {Kind::kUndefined, 0, name.is_string() ? name.shared_ : nullptr};
}

Value Value::none() { return {Kind::kNone, 0}; }

Value Value::boolean(bool value) { return {Kind::kBool, value ? 1 : 0}; }

Value Value::integer(std::int64_t value) { return {Kind::kInt, value}; }

Value Value::real(double value) { return {Kind::kFloat, std::bit_cast<std::int64_t>(value)}; }

Value Value::big_integer(double value, std::string_view digits) {
  return {Kind::kFloat, std::bit_cast<std::int64_t>(value), string(digits).shared_};
}

Value Value::string(Text text) {
  return {Kind::kString, 0, std::make_shared<SharedText>(std::move(text))};
}

Value Value::string(std::string_view bytes, Origin origin) { return string(Text(bytes, origin)); }

Value Value::markup(Text text) { return {Kind::kString, 1, string(std::move(text)).shared_}; }

Value Value::list(std::vector<Value> items, ListKind kind) {
  return {Kind::kList, 0, std::make_shared<List>(std::move(items), kind)};
}

Value Value::dict(Dict entries) {
  return {Kind::kDict, 0, std::make_shared<Dict>(std::move(entries))};
}

Value Value::object(std::shared_ptr<Object> object) {
  return {Kind::kObject, 0, std::move(object)};
}

bool Value::truthy() const {
  switch (kind_) {
    case Kind::kFloat: return as_float() != 0;
    case Kind::kString: return !as_text().empty();
    case Kind::kList: return as_list().size() > 0 || as_list().kind() == ListKind::kGenerator;
    case Kind::kDict: return as_dict().size() > 0;
    case Kind::kObject: return true;
    default: return scalar_ != 0;
  }
}

bool Value::same_as(const Value& other) const {
  return kind_ == other.kind_ && scalar_ == other.scalar_ && shared_ == other.shared_;
}

std::string_view Value::type_name() const {
  // In the order of Kind and of ListKind.
  static constexpr std::array kKinds{"undefined", "none", "bool", "int",
                                     "float",     "str",  "list", "dict"};
  static constexpr std::array kListKinds{"list", "tuple", "range", "dict view", "generator"};
  if (is_object()) return as_object().type_name();
  if (is_list()) return kListKinds.at(static_cast<std::size_t>(as_list().kind()));
  return kKinds.at(static_cast<std::size_t>(kind_));
}

std::int64_t Value::as_int() const {
  if (!is_integral()) fail_expecting("an integer");
  return scalar_;
}

double Value::as_float() const {
  if (!is_number()) fail_expecting("a number");
  return is_integral() ? static_cast<double>(scalar_) : std::bit_cast<double>(scalar_);
}

const Text& Value::as_text() const {
  if (!is_string()) fail_expecting("a string");
  return text_of(shared_);
}

const List& Value::as_list() const {
  if (!is_list()) fail_expecting("a list");
  return *static_cast<const List*>(shared_.get());
}

const Dict& Value::as_dict() const {
  if (!is_dict()) fail_expecting("a mapping");
  return *static_cast<const Dict*>(shared_.get());
}

Object& Value::as_object() const {
  if (!is_object()) fail_expecting("a function, macro or namespace");
  return *static_cast<Object*>(shared_.get());
}

const Text& Value::big_integer_digits() const {
  SLUICE_CHECK(is_big_integer());
  return text_of(shared_);
}

List& Value::mutable_list() const {
  if (as_list().kind() != ListKind::kList) fail_expecting("a list");
  List& list = *static_cast<List*>(shared_.get());
  CycleBreaker::note_change(shared_, list);
  return list;
}

Dict& Value::mutable_dict() const {
  if (!is_dict()) fail_expecting("a mapping");
  Dict& dict = *static_cast<Dict*>(shared_.get());
  CycleBreaker::note_change(shared_, dict);
  return dict;
}

void Value::require_defined() const {
  if (!is_undefined()) return;
  if (shared_ == nullptr) throw TemplateError("a required value is undefined");
  throw TemplateError("'{:.80}' is undefined", text_of(shared_).view());
}

void Value::fail_expecting(std::string_view expected) const {
  require_defined();
  throw TemplateError("expected {}, got {}", expected, type_name());
}

Value Arguments::find_named(std::string_view name) const {
  for (const auto& [key, value] : named) {
    if (key.as_bytes() == name) return value;
  }
  return {};
}

Arguments Arguments::without_first(std::size_t count) const {
  spend_steps(positional.size() + named.size());
  const std::span rest = std::span(positional).subspan(std::min(count, positional.size()));
  return {.positional = {rest.begin(), rest.end()}, .named = named};
}

void Arguments::bind_into(std::span<const std::string_view> names, std::span<Value> bound) const {
  if (positional.size() > names.size()) {
    throw TemplateError("expected at most {} arguments, got {}", names.size(), positional.size());
  }
  std::ranges::copy(positional, bound.begin());
  for (const auto& [key, value] : named) {
    const std::size_t index = std::ranges::find(names, key.as_bytes()) - names.begin();
    if (index == names.size() || index < positional.size()) {
      throw TemplateError("unexpected argument '{:.80}'", key.as_bytes());
    }
    bound[index] = value;
  }
}

Value Object::attribute(const Value& name) { return Value::undefined(name); }

void Object::set_attribute(const Value& /*name*/, const Value& /*value*/) {
  throw TemplateError("expected a namespace, got {}", type_name());
}

Value Object::call(const Arguments& /*arguments*/) {
  throw TemplateError("a {} cannot be called", type_name());
}

Value make_function(std::function<Value(const Arguments&)> body) {
  return Value::object(std::make_shared<Function>(std::move(body)));
}

bool equal(const Value& left, const Value& right) {
  if (left.is_string() && right.is_string()) {
    spend_bytes(std::min(left.as_text().size(), right.as_text().size()));
    return left.as_bytes() == right.as_bytes();
  }
  const Nesting nesting;
  if (left.is_integral() && right.is_integral()) return left.as_int() == right.as_int();
  if (left.is_number() && right.is_number()) return left.as_float() == right.as_float();
  if (left.kind() != right.kind()) return false;
  if (left.is_undefined() || left.same_as(right)) return true;
  if (left.is_dict()) return equal_dicts(left.as_dict(), right.as_dict());
  return left.is_list() && left.as_list().kind() == right.as_list().kind() &&
         std::ranges::equal(left.as_list().items(), right.as_list().items(), equal);
}

bool less(const Value& left, const Value& right) {
  const Nesting nesting;
  if (left.is_integral() && right.is_integral()) return left.as_int() < right.as_int();
  if (left.is_number() && right.is_number()) return left.as_float() < right.as_float();
  if (left.is_string() && right.is_string()) {
    spend_bytes(std::min(left.as_text().size(), right.as_text().size()));
    return left.as_bytes() < right.as_bytes();  // UTF-8 sorts as its code points do
  }
  if (left.is_list() && right.is_list() && left.as_list().kind() == right.as_list().kind()) {
    const std::vector<Value>& first = left.as_list().items();
    const std::vector<Value>& second = right.as_list().items();
    const auto [a, b] = std::ranges::mismatch(first, second, equal);
    return b != second.end() && (a == first.end() || less(*a, *b));
  }
  left.require_defined();
  right.require_defined();
  throw TemplateError("cannot order {} and {}", left.type_name(), right.type_name());
}

}  // namespace sluice::text::jinja

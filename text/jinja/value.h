// Python's values, as far as templates use them. Copies of a Value share what it refers to.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "text/jinja/budget.h"
#include "text/jinja/text.h"

namespace sluice::text::jinja {

class Dict;
class List;
class Object;

// The Python types that a List stands for. They differ in how they print, compare and index.
enum class ListKind : std::uint8_t {
  kList,
  kTuple,
  kRange,
  kView,       // of a dict's keys, values or items
  kGenerator,  // from map, select and the like: true even when empty
};

class Value {
 public:
  enum class Kind : std::uint8_t {
    kUndefined,
    kNone,
    kBool,
    kInt,
    kFloat,
    kString,
    kList,
    kDict,
    kObject,
  };

  Value() = default;  // undefined
  Value(const Value& other) noexcept;
  Value(Value&& other) noexcept = default;
  Value& operator=(Value other) noexcept;
  ~Value();

  // `name` is the variable or key that was missing, for the error that using it gives.
  static Value undefined(const Value& name);
  static Value none();
  static Value boolean(bool value);
  static Value integer(std::int64_t value);
  static Value count(std::size_t value) { return integer(static_cast<std::int64_t>(value)); }
  static Value real(double value);
  // An integer beyond 64 bits. It prints as `digits` and computes as a float.
  static Value big_integer(double value, std::string_view digits);
  static Value string(Text text);
  static Value string(std::string_view bytes, Origin origin = Origin::kTemplate);
  // What `safe` returns: a string that escapes HTML in any plain string added to it.
  static Value markup(Text text);
  static Value list(std::vector<Value> items, ListKind kind = ListKind::kList);
  static Value tuple(std::vector<Value> items) { return list(std::move(items), ListKind::kTuple); }
  static Value dict(Dict entries);
  static Value object(std::shared_ptr<Object> object);

  Kind kind() const { return kind_; }
  bool is_undefined() const { return kind_ == Kind::kUndefined; }
  bool is_none() const { return kind_ == Kind::kNone; }
  bool is_absent() const { return is_undefined() || is_none(); }
  bool is_integral() const { return kind_ == Kind::kInt || kind_ == Kind::kBool; }
  bool is_number() const { return is_integral() || kind_ == Kind::kFloat; }
  bool is_big_integer() const { return kind_ == Kind::kFloat && shared_ != nullptr; }
  bool is_string() const { return kind_ == Kind::kString; }
  bool is_markup() const { return is_string() && scalar_ != 0; }
  bool is_list() const { return kind_ == Kind::kList; }
  bool is_dict() const { return kind_ == Kind::kDict; }
  bool is_object() const { return kind_ == Kind::kObject; }

  bool truthy() const;
  // Python's `is`.
  bool same_as(const Value& other) const;
  std::string_view type_name() const;

  // Each throws a TemplateError if the value is of another type.
  std::int64_t as_int() const;
  double as_float() const;
  const Text& as_text() const;
  std::string_view as_bytes() const { return as_text().view(); }
  const List& as_list() const;
  const Dict& as_dict() const;
  Object& as_object() const;
  const Text& big_integer_digits() const;

  // Only containers made by the render in progress can change, so inputs can be shared.
  List& mutable_list() const;
  Dict& mutable_dict() const;

  void require_defined() const;
  [[noreturn]] void fail_expecting(std::string_view expected) const;

  // For optional arguments.
  std::int64_t int_or(std::int64_t fallback) const { return is_absent() ? fallback : as_int(); }

 private:
  Value(Kind kind, std::int64_t scalar, std::shared_ptr<void> shared = nullptr);

  Kind kind_ = Kind::kUndefined;
  std::int64_t scalar_ = 0;       // an integer, a double's bits, or whether a string is markup
  std::shared_ptr<void> shared_;  // a Text, List, Dict or Object
};

// The storage of a List or Dict. Freeing it takes bounded stack, however deeply values nest.
class Container {
 public:
  Container(const Container&) = default;
  Container(Container&&) = default;
  Container& operator=(const Container&) = delete;
  ~Container();

 protected:
  explicit Container(std::vector<Value> values);

  std::vector<Value>& values() { return values_; }
  const std::vector<Value>& values() const { return values_; }
  void charge(std::size_t bytes) { allocation_.grow(bytes); }

 private:
  friend class CycleBreaker;
  friend class Value;

  enum class State : std::uint8_t { kInput, kFresh, kChanged };

  State state_;
  Allocation allocation_;
  std::vector<Value> values_;
};

class List : public Container {
 public:
  List(std::vector<Value> items, ListKind kind) : Container(std::move(items)), kind_(kind) {}

  ListKind kind() const { return kind_; }
  bool is_indexable() const { return kind_ != ListKind::kView && kind_ != ListKind::kGenerator; }
  const std::vector<Value>& items() const { return values(); }
  std::size_t size() const { return values().size(); }

  void insert(std::size_t index, Value item);
  void erase(std::size_t index);

 private:
  ListKind kind_;
};

// Keeps the order of insertion.
class Dict : public Container {
 public:
  Dict() : Container({}) {}

  std::size_t size() const { return values().size() / 2; }
  const Value& key(std::size_t index) const { return values()[2 * index]; }
  const Value& value(std::size_t index) const { return values()[(2 * index) + 1]; }

  const Value* find(const Value& key) const;
  void set(Value key, Value value);
  void set(std::string_view key, Value value) { set(Value::string(key), std::move(value)); }
  void erase(const Value& key);

 private:
  static constexpr std::size_t kMaxUnindexed = 8;

  std::size_t position(const Value& key) const;  // size() if missing
  void extend_index();

  std::unordered_multimap<std::size_t, std::size_t> index_;  // from a key's hash to its position
};

// Only a change to a container can close a cycle of references. While this lives, it notes the
// containers that change on its thread; at its end it empties them.
class CycleBreaker {
 public:
  CycleBreaker();
  CycleBreaker(const CycleBreaker&) = delete;
  CycleBreaker& operator=(const CycleBreaker&) = delete;
  ~CycleBreaker();

 private:
  friend class Value;

  static void note_change(const std::shared_ptr<void>& owner, Container& container);

  Allocation allocation_;
  std::vector<std::weak_ptr<Container>> changed_;
};

struct Arguments {
  std::vector<Value> positional;
  std::vector<std::pair<Value, Value>> named;

  // Matches the arguments to parameters as Python does. One that is not given is undefined.
  template <class... Names>
  std::array<Value, sizeof...(Names)> bind(Names... names) const {
    std::array<Value, sizeof...(Names)> bound;
    bind_into(std::array<std::string_view, sizeof...(Names)>{names...}, bound);
    return bound;
  }

  // Undefined if there is none of that name.
  Value find_named(std::string_view name) const;
  Arguments without_first(std::size_t count) const;

 private:
  void bind_into(std::span<const std::string_view> names, std::span<Value> bound) const;
};

// Anything with behaviour of its own: functions, macros, namespaces, `loop`.
class Object {
 public:
  Object() { allocation_.grow(kTypicalSize); }
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object() = default;

  virtual std::string_view type_name() const = 0;
  virtual Value attribute(const Value& name);
  virtual void set_attribute(const Value& name, const Value& value);
  virtual bool is_callable() const { return false; }
  virtual Value call(const Arguments& arguments);

 private:
  static constexpr std::size_t kTypicalSize = 128;

  Allocation allocation_;
};

Value make_function(std::function<Value(const Arguments&)> body);

// Python's == and <. Ordering values that have no order is a TemplateError.
bool equal(const Value& left, const Value& right);
bool less(const Value& left, const Value& right);

}  // namespace sluice::text::jinja

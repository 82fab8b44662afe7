// Lists, dicts, and how they are freed.
#include <iterator>

#include "text/jinja/error.h"
#include "text/jinja/value.h"

namespace sluice::text::jinja {
namespace {

// The values that the outermost ~Container on this thread has still to free.
constinit thread_local std::vector<Value>* doomed = nullptr;
constinit thread_local CycleBreaker* cycle_breaker = nullptr;

std::size_t hash(const Value& key) {
  if (key.is_string()) {
    spend_bytes(key.as_text().size());
    return std::hash<std::string_view>()(key.as_bytes());
  }
  // Keys of other types may all collide: each comparison is paid for.
  return key.is_number() ? std::hash<double>()(key.as_float()) : 0;
}

}  // namespace

Container::Container(std::vector<Value> values)
    : state_(Budget::active() ? State::kFresh : State::kInput), values_(std::move(values)) {
  charge(sizeof(Dict) + (values_.size() * sizeof(Value)));
}

Container::~Container() {
  if (doomed != nullptr) {
    for (Value& value : values_) {
      if (value.kind() >= Value::Kind::kList) doomed->push_back(std::move(value));
    }
    return;
  }
  doomed = &values_;
  while (!values_.empty()) {
    const Value last = std::move(values_.back());
    values_.pop_back();
  }
  doomed = nullptr;
}

void List::insert(std::size_t index, Value item) {
  charge(sizeof(Value));
  spend_steps(size() - index);
  values().insert(std::next(values().begin(), static_cast<std::ptrdiff_t>(index)), std::move(item));
}

void List::erase(std::size_t index) {
  spend_steps(size() - index);
  values().erase(std::next(values().begin(), static_cast<std::ptrdiff_t>(index)));
}

const Value* Dict::find(const Value& key) const {
  const std::size_t index = position(key);
  return index < size() ? &value(index) : nullptr;
}

void Dict::set(Value key, Value value) {
  if (key.is_dict() || (key.is_list() && key.as_list().kind() != ListKind::kTuple)) {
    throw TemplateError("a {} cannot be a key", key.type_name());
  }
  if (const std::size_t index = position(key); index < size()) {
    values()[(2 * index) + 1] = std::move(value);
    return;
  }
  charge(3 * sizeof(Value));  // the third stands for its place in the index
  values().push_back(std::move(key));
  values().push_back(std::move(value));
  extend_index();
}

void Dict::erase(const Value& key) {
  const std::size_t index = position(key);
  if (index == size()) return;
  spend_steps(4 * size());
  const auto entry = std::next(values().begin(), static_cast<std::ptrdiff_t>(2 * index));
  values().erase(entry, entry + 2);
  index_.clear();
  extend_index();
}

std::size_t Dict::position(const Value& key) const {
  if (index_.empty()) {
    std::size_t index = 0;
    while (index < size() && !equal(this->key(index), key)) ++index;
    return index;
  }
  for (auto [entry, end] = index_.equal_range(hash(key)); entry != end; ++entry) {
    if (equal(this->key(entry->second), key)) return entry->second;
  }
  return size();
}

void Dict::extend_index() {
  if (size() <= kMaxUnindexed) return;
  for (std::size_t i = index_.size(); i < size(); ++i) index_.emplace(hash(key(i)), i);
}

CycleBreaker::CycleBreaker() { cycle_breaker = this; }

CycleBreaker::~CycleBreaker() {
  cycle_breaker = nullptr;
  for (const std::weak_ptr<Container>& entry : changed_) {
    if (const std::shared_ptr<Container> container = entry.lock()) container->values_.clear();
  }
}

void CycleBreaker::note_change(const std::shared_ptr<void>& owner, Container& container) {
  if (container.state_ == Container::State::kChanged) return;
  if (container.state_ == Container::State::kInput) {
    throw TemplateError("a template may not change its input");
  }
  SLUICE_CHECK(cycle_breaker != nullptr);
  cycle_breaker->allocation_.grow(sizeof(Dict));  // a weak pointer keeps the block allocated
  cycle_breaker->changed_.emplace_back(std::shared_ptr<Container>(owner, &container));
  container.state_ = Container::State::kChanged;
}

}  // namespace sluice::text::jinja

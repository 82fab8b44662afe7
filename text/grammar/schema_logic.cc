#include "text/grammar/schema_logic.h"

#include <algorithm>

#include "text/grammar/budget.h"

namespace sluice::text::grammar {
namespace {

constexpr int kMaxDepth = 128;

// How far into objects to look for what tells the alternatives of a oneOf apart.
constexpr int kDiscriminatorDepth = 2;

std::vector<Case> product(const std::vector<Case>& left, const std::vector<Case>& right) {
  std::vector<Case> all;
  for (const Case& first : left) {
    for (const Case& second : right) {
      spend(4 + (1 + std::ssize(first.parts)) * (1 + std::ssize(second.parts)));
      Case both = first;
      for (const Schema* part : second.parts) {
        if (std::ranges::count(first.parts, part) == 0) both.parts.push_back(part);
      }
      if (both.types() != 0) all.push_back(std::move(both));
    }
  }
  return all;
}

}  // namespace

Types Case::types() const {
  Types types = kAnyType;
  for (const Schema* part : parts) types &= part->types;
  return types;
}

Count Case::count(Count Schema::* which) const {
  Count count;
  for (const Schema* part : parts) count = count & part->*which;
  return count;
}

NumberLimits Case::numbers() const {
  NumberLimits limits;
  for (const Schema* part : parts) limits.narrow(part->numbers);
  return limits;
}

std::optional<Dfa> Case::strings(bool with_formats) const {
  std::optional<Dfa> texts;
  const auto narrow = [&](const Dfa& other) {
    texts = texts ? intersection(*texts, other) : trimmed(other);
  };
  for (const Schema* part : parts) {
    if (part->strings) narrow(*part->strings);
    if (part->format && with_formats) narrow(*part->format);
  }
  return texts;
}

Schemas Case::item(std::size_t index) const {
  spend(std::ssize(parts));
  Schemas schemas;
  for (const Schema* part : parts) {
    schemas.push_back(index < part->first_items.size() ? part->first_items[index]
                                                       : part->other_items);
  }
  std::erase(schemas, nullptr);
  return schemas;
}

Schemas Case::property(const std::string& key) const {
  spend(std::ssize(parts) * (2 + std::ssize(key) / 16));
  Schemas schemas;
  for (const Schema* part : parts) {
    const std::size_t before = schemas.size();
    if (part->properties.contains(key)) schemas.push_back(part->properties.at(key));
    for (const auto& [keys, schema] : part->pattern_properties) {
      if (keys.matches(key)) schemas.push_back(schema);
    }
    if (schemas.size() == before && part->other_properties)
      schemas.push_back(part->other_properties);
  }
  return schemas;
}

std::vector<Case> SchemaLogic::cases(const Schemas& schemas) {
  std::vector<Case> all = expand(schemas, 0);
  // Checking may expand further schemas, and so add to the list.
  while (!unchecked_.empty()) {
    const Schema* schema = unchecked_.back();
    unchecked_.pop_back();
    check_exclusive(*schema);
  }
  return all;
}

std::vector<Case> SchemaLogic::expand(const Schemas& schemas, int depth) {
  std::vector<Case> all(1);
  for (const Schema* schema : schemas) all = product(all, expand(*schema, depth));
  return all;
}

const std::vector<Case>& SchemaLogic::expand(const Schema& schema, int depth) {
  auto [entry, added] = expanded_.try_emplace(&schema);
  if (entry->second) return *entry->second;
  if (!added) throw Error("the $ref to {:.200} leads back to itself", schema.path);
  if (depth > kMaxDepth) throw Error("references are chained more than {} deep", kMaxDepth);

  std::vector<Case> all = {Case{schema.constrains ? Schemas{&schema} : Schemas{}}};
  all = product(all, expand(schema.all_of, depth + 1));
  for (const Schemas& alternatives : schema.any_of) {
    std::vector<Case> any;
    for (const Schema* alternative : alternatives) {
      std::ranges::move(product(all, expand(*alternative, depth + 1)), std::back_inserter(any));
    }
    all = std::move(any);
  }
  if (strict_ && schema.one_of.size() > 1) unchecked_.push_back(&schema);
  return entry->second.emplace(std::move(all));
}

void SchemaLogic::check_exclusive(const Schema& schema) {
  const Schemas& options = schema.one_of;
  for (std::size_t first = 0; first < options.size(); ++first) {
    const std::vector<Case> own = product({Case{.parts = {&schema}}}, expand(*options[first], 0));
    for (std::size_t second = first + 1; second < options.size(); ++second) {
      spend(1);
      for (const Case& both : product(own, expand(*options[second], 0))) {
        if (!may_hold(both, kDiscriminatorDepth)) continue;
        refuse_keyword(
            schema, "oneOf",
            fmt::format("a value may fit both {} and {}, as anyOf allows", first, second));
      }
    }
  }
}

// False only if no value fits.
bool SchemaLogic::may_hold(const Case& one, int depth) {
  const Types types = one.types();
  if ((types & (kNull | kFalse | kTrue)) != 0) return true;
  if ((types & kArray) != 0 && one.count(&Schema::items).possible()) return true;
  if ((types & kString) != 0 && one.count(&Schema::length).possible()) {
    const std::optional<Dfa> strings = one.strings(false);
    if (!strings || !strings->empty()) return true;
  }
  if ((types & kInteger) != 0) {
    const NumberLimits limits = one.numbers();
    const bool crossed = limits.min && limits.max && *limits.min > *limits.max;
    if (!crossed && !(limits.values && limits.values->empty())) return true;
  }
  if ((types & kObject) == 0 || depth == 0) return (types & kObject) != 0;

  const auto may_be_present = [&](const std::string& key) {
    return std::ranges::any_of(expand(one.property(key), 0),
                               [&](const Case& value) { return may_hold(value, depth - 1); });
  };
  return std::ranges::all_of(one.parts, [&](const Schema* part) {
    return std::ranges::all_of(part->required, may_be_present);
  });
}

}  // namespace sluice::text::grammar

// Multiplies out a schema's $ref, allOf, anyOf and oneOf.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "text/grammar/schema.h"

namespace sluice::text::grammar {

// The own constraints of several schemas, all of which hold.
struct Case {
  Schemas parts;

  Types types() const;
  Count count(Count Schema::* which) const;
  NumberLimits numbers() const;
  std::optional<Dfa> strings(bool with_formats) const;  // whatever their length
  Schemas item(std::size_t index) const;
  Schemas property(const std::string& key) const;
};

class SchemaLogic {
 public:
  // If `strict`, a oneOf must have alternatives that exclude each other. If not, it is an anyOf.
  explicit SchemaLogic(bool strict) : strict_(strict) {}

  // A value satisfies all of `schemas` if it fits one of these. Throws Error.
  std::vector<Case> cases(const Schemas& schemas);

 private:
  std::vector<Case> expand(const Schemas& schemas, int depth);
  const std::vector<Case>& expand(const Schema& schema, int depth);
  void check_exclusive(const Schema& schema);
  bool may_hold(const Case& one, int depth);

  bool strict_;
  std::map<const Schema*, std::optional<std::vector<Case>>> expanded_;  // empty while under way
  Schemas unchecked_;                                                   // those with a oneOf
};

}  // namespace sluice::text::grammar

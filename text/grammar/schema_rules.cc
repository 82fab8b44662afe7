#include "text/grammar/schema_rules.h"

#include <algorithm>
#include <map>
#include <utility>

#include "text/grammar/members.h"
#include "text/grammar/regex.h"

namespace sluice::text::grammar {
namespace {

Strings strings_of(const Case& one) { return {one.strings(true), one.count(&Schema::length)}; }

// Keys that the model makes up, where no quotes would show their end.
Nfa bare(const Dfa& keys) { return Nfa(intersection(keys, matching(R"([\w.-]+)"))); }

class Writer {
 public:
  Writer(const Source& schema, const JsonStyle& style, RuleBuilder& rules)
      : document_(read_schema(schema.text, schema.strict)),
        strict_(schema.strict),
        logic_(schema.strict),
        style_(style),
        rules_(rules) {
    if (style.quote) return;
    if (style.any_whitespace) {
      space_ = (Nfa(' ') | rules.call(matching(R"(\n\n?[ \t]{0,40})"))).optional();
    }
    comma_ += style.any_whitespace ? space_ : Nfa(' ');
    colon_ += style.any_whitespace ? space_ : Nfa(' ');
  }

  Nfa root_value(Types types) { return finished(value({&document_.schemas[0]}, types)); }

  Nfa root_parameters(const ParameterMarkers& markers) {
    const auto after_key = [&](const Schemas& schemas) {
      Nfa any = markers.before_other + value(schemas, kAnyType & ~kString) +
                Nfa(markers.space_before_end) + markers.end.symbols;
      for (const Case& one : logic_.cases(schemas)) {
        if ((one.types() & kString) == 0) continue;
        any |= markers.before_string +
               terminated(strings_of(one), markers.space_before_end, markers.end, rules_);
      }
      return any + markers.space_after_end;
    };
    Nfa any = Nfa::nothing();
    for (const Case& one : logic_.cases({&document_.schemas[0]})) {
      if ((one.types() & kObject) == 0) continue;
      any |= members(one, markers.before_key, true, after_key, markers.separator);
    }
    return finished(rules_.call(any.determinized()));
  }

 private:
  // The rule's body is left for later, so that no depth of schema deepens the stack.
  Nfa value(const Schemas& schemas, Types types = kAnyType) {
    Wanted wanted;
    for (Case& one : logic_.cases(schemas)) {
      if ((one.types() & types) != 0) wanted.first.push_back(std::move(one.parts));
    }
    if (wanted.first.empty()) return Nfa::nothing();
    wanted.second = types;
    const auto [entry, added] = values_.try_emplace(std::move(wanted));
    if (added) {
      entry->second = rules_.declare();
      undefined_.push_back(&*entry);
    }
    return RuleBuilder::call(entry->second);
  }

  Nfa finished(Nfa root) {
    while (!undefined_.empty()) {
      const auto& [wanted, rule] = *undefined_.back();
      undefined_.pop_back();
      Nfa any = Nfa::nothing();
      for (const Schemas& parts : wanted.first) any |= values_of({parts}, wanted.second);
      rules_.define(rule, any.determinized());
    }
    return root;
  }

  Nfa values_of(const Case& one, Types types) {
    types &= one.types();
    Nfa any = Nfa::nothing();
    if ((types & kNull) != 0) any |= Nfa("null");
    if ((types & kFalse) != 0) any |= Nfa("false");
    if ((types & kTrue) != 0) any |= Nfa("true");
    if ((types & kInteger) != 0) any |= number(one.numbers(), (types & kFraction) != 0);
    if ((types & kString) != 0) any |= string(strings_of(one));
    if ((types & kArray) != 0) any |= Nfa('[') + space_ + items(one) + space_ + Nfa(']');
    if ((types & kObject) != 0) {
      const auto after_key = [&](const Schemas& schemas) { return colon_ + value(schemas); };
      any |= Nfa('{') + space_ + members(one, Nfa(), style_.quote.has_value(), after_key, comma_) +
             space_ + Nfa('}');
    }
    return any;
  }

  const Nfa& number(const NumberLimits& limits, bool fractions) {
    const auto [entry, added] = numbers_.try_emplace({limits, fractions});
    if (added) entry->second = rules_.call(numbers_within(limits, fractions));
    return entry->second;
  }

  const Nfa& string(const Strings& strings) {
    const auto [entry, added] = strings_.try_emplace(strings);
    if (added) {
      entry->second = style_.quote
                          ? style_.quote->symbols + terminated(strings, "", *style_.quote, rules_)
                          : quoted(strings, rules_);
    }
    return entry->second;
  }

  Nfa items(const Case& array) {
    const Count count = array.count(&Schema::items);
    int listed = 1;  // the first item has no comma
    for (const Schema* part : array.parts) listed = std::max<int>(listed, part->first_items.size());

    Nfa lists;
    lists.set_end(lists.add_state());
    int at = 0;
    for (int index = 0; index < listed; ++index) {
      if (index >= count.min) lists.link(at, lists.end());
      if (!count.admits_more_than(index)) return lists;
      at = lists.attach(at, (index == 0 ? Nfa() : comma_) + value(array.item(index)));
    }
    const Nfa rest = rules_.counted(comma_ + value(array.item(listed)), count.after(listed));
    lists.link(lists.attach(at, rest), lists.end());
    return lists;
  }

  Nfa members(const Case& object, const Nfa& before_key, bool bare_keys,
              FunctionRef<Nfa(const Schemas&)> after_key, const Nfa& separator) {
    const Members all = members_of(object, logic_, strict_);
    std::vector<Nfa> named;
    named.reserve(all.named.size());
    for (const auto& [key, schemas, required] : all.named) {
      named.push_back(before_key + (bare_keys ? Nfa(key) : quoted(key)) + after_key(schemas));
    }
    Nfa other = Nfa::nothing();
    for (const auto& [keys, schemas] : all.others) {
      const bool any_key = complement(keys).empty();
      const Nfa key =
          bare_keys ? bare(keys) : string({any_key ? std::nullopt : std::optional(keys)});
      other |= before_key + key + after_key(schemas);
    }
    return member_lists(all, named, other, separator, rules_);
  }

  using Wanted = std::pair<std::vector<Schemas>, Types>;  // the parts of each case

  SchemaDocument document_;
  bool strict_;
  SchemaLogic logic_;
  const JsonStyle& style_;
  RuleBuilder& rules_;
  Nfa space_;
  Nfa comma_{','};
  Nfa colon_{':'};

  std::map<Wanted, int> values_;
  std::vector<const std::pair<const Wanted, int>*> undefined_;
  std::map<std::pair<NumberLimits, bool>, Nfa> numbers_;
  std::map<Strings, Nfa> strings_;
};

}  // namespace

Nfa json_value(const Source& schema, Types types, const JsonStyle& style, RuleBuilder& rules) {
  return Writer(schema, style, rules).root_value(types);
}

Nfa parameter_list(const Source& schema, const ParameterMarkers& markers, const JsonStyle& style,
                   RuleBuilder& rules) {
  return Writer(schema, style, rules).root_parameters(markers);
}

}  // namespace sluice::text::grammar

#include "text/grammar/members.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "text/grammar/budget.h"
#include "text/grammar/string_rules.h"

namespace sluice::text::grammar {
namespace {

const Schema kNothing{.types = 0, .constrains = true};

Dfa admitted_keys(const Case& object, SchemaLogic& logic) {
  Schemas names;
  for (const Schema* part : object.parts) {
    if (part->property_names) names.push_back(part->property_names);
  }
  Nfa keys = Nfa::nothing();
  for (const Case& name : logic.cases(names)) {
    if ((name.types() & kString) == 0) continue;
    keys |= Nfa(Strings{name.strings(true), name.count(&Schema::length)}.language());
  }
  return keys.determinized();
}

// Splits the groups by which of a schema's patterns their keys match.
std::vector<Members::Other> split(const std::vector<Members::Other>& groups, const Schema& schema) {
  std::vector<Members::Other> all;
  for (const Members::Other& group : groups) {
    std::vector<Members::Other> pieces = {group};
    for (const auto& [pattern, value] : schema.pattern_properties) {
      const Dfa unmatched = complement(pattern);
      for (Members::Other& piece : std::exchange(pieces, {})) {
        spend(std::ssize(piece.value));
        pieces.push_back({intersection(piece.keys, unmatched), piece.value});
        piece.value.push_back(value);
        pieces.push_back({intersection(piece.keys, pattern), std::move(piece.value)});
      }
      std::erase_if(pieces, [](const Members::Other& piece) { return piece.keys.empty(); });
    }
    for (Members::Other& piece : pieces) {
      spend(piece.keys.size() + std::ssize(piece.value));
      const bool matched = piece.value.size() > group.value.size();
      if (!matched && schema.other_properties) piece.value.push_back(schema.other_properties);
      all.push_back(std::move(piece));
    }
  }
  return all;
}

std::vector<Members::Other> other_members(const Case& object, const Members& members,
                                          const Dfa& keys, SchemaLogic& logic) {
  const auto invites_others = [](const Schema* part) {
    return !part->pattern_properties.empty() ||
           (part->other_properties && part->other_properties->types != 0);
  };
  // Whoever lists properties wants those, unless they say otherwise or need more.
  const bool listed = std::ranges::any_of(object.parts, [](const Schema* part) {
    return part->lists_properties || part->other_properties;
  });
  const bool invited = std::ranges::any_of(object.parts, invites_others);
  if (listed && !invited && members.count.min <= std::ssize(members.named)) return {};

  Nfa taken = Nfa::nothing();
  for (const Members::Named& member : members.named) taken |= Nfa(member.key);
  std::vector<Members::Other> others = {{intersection(keys, complement(taken.determinized()))}};
  for (const Schema* part : object.parts) others = split(others, *part);
  std::erase_if(others, [&](const Members::Other& other) {
    return other.keys.empty() || logic.cases(other.value).empty();
  });
  return others;
}

}  // namespace

Members members_of(const Case& object, SchemaLogic& logic, bool strict) {
  Members members{.count = object.count(&Schema::members)};
  std::set<std::string_view> required;
  for (const Schema* part : object.parts)
    required.insert(part->required.begin(), part->required.end());

  const Dfa keys = admitted_keys(object, logic);
  std::set<std::string_view> seen;
  for (const auto list : {&Schema::property_order, &Schema::required}) {
    for (const Schema* part : object.parts) {
      for (const std::string& key : part->*list) {
        const bool admitted = keys.matches(key);
        if (!seen.insert(key).second) continue;
        members.named.push_back(
            {key, admitted ? object.property(key) : Schemas{&kNothing}, required.contains(key)});
      }
    }
  }
  members.others = other_members(object, members, keys, logic);

  // Nothing keeps other keys from repeating, so together they count as one.
  const auto countable = static_cast<int>(members.named.size()) + 1;
  if (members.count.min > countable && !members.others.empty()) {
    if (strict) {
      const auto least = [](const Schema* part) { return part->members.min; };
      refuse_keyword(*std::ranges::max(object.parts, {}, least), "minProperties",
                     "it may exceed the number of named properties by one at most");
    }
    members.count.min = countable;
  }
  return members;
}

Nfa member_lists(const Members& members, const std::vector<Nfa>& named, const Nfa& other,
                 const Nfa& separator, RuleBuilder& rules) {
  Count count = members.count;
  if (members.others.empty() && count.max >= std::ssize(named)) count.max = kUnbounded;
  const int ceiling = count.bounded() ? count.max : std::max(count.min, 1);

  Nfa lists;
  using States = std::map<int, int>;  // by how many members were written, up to the ceiling
  const auto state_in = [&](States& states, int written) {
    if (!states.contains(written)) states[written] = lists.add_state();
    return states[written];
  };
  const auto separated = [&](int state, int written) {
    return written == 0 ? state : lists.attach(state, separator);
  };

  States before = {{0, 0}};
  for (std::size_t index = 0; index < named.size(); ++index) {
    States starts;
    States after;
    for (const auto& [written, state] : before) {
      if (!members.named[index].required) lists.link(state, state_in(after, written));
      if (!count.admits_more_than(written)) continue;
      const int from = separated(state, written);
      lists.link(from, state_in(starts, std::min(written + 1, ceiling)));
    }
    for (const auto& [written, state] : starts) {
      const int end = lists.attach(state, named[index]);
      lists.link(end, state_in(after, written));
    }
    before = std::move(after);
  }

  lists.set_end(lists.add_state());
  for (const auto& [written, state] : before) {
    if (written >= count.min) lists.link(state, lists.end());
    if (members.others.empty() || written + 1 < count.min || !count.admits_more_than(written))
      continue;
    const Nfa others = other + rules.counted(separator + other, count.after(written + 1));
    lists.link(lists.attach(separated(state, written), others), lists.end());
  }
  return lists;
}

}  // namespace sluice::text::grammar

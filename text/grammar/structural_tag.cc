#include "text/grammar/structural_tag.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "text/grammar/budget.h"
#include "text/grammar/client_json.h"

namespace sluice::text::grammar {
namespace {

using Texts = std::vector<std::string>;
using Parts = std::vector<Description>;

const Json& member(const Json& object, const char* key, Json::value_t type) {
  const auto found = object.find(key);
  if (found == object.end() || found->type() != type) {
    throw Error("expected `{}`, as {}", key, Json(type).type_name());
  }
  return *found;
}

std::string text_at(const Json& object, const char* key) {
  return member(object, key, Json::value_t::string).get<std::string>();
}

const Json& list_at(const Json& object, const char* key) {
  return member(object, key, Json::value_t::array);
}

// A string, a list of them, or nothing.
Texts texts_at(const Json& object, const char* key) {
  Texts texts;
  if (!object.contains(key)) return texts;
  for (const Json& text : object[key]) {
    if (!text.is_string()) throw Error("`{}` must hold strings", key);
    if (!text.get_ref<const std::string&>().empty()) texts.push_back(text.get<std::string>());
  }
  return texts;
}

// Descriptions are values, so each use of one is a copy to be paid for.
Description copy(const Description& description) {
  spend(10 + std::ssize(description.source.text) / 8);
  Description result{description.kind, description.source, description.markers, {},
                     description.min,  description.max};
  for (const std::string& text : result.markers) spend(2 + std::ssize(text) / 8);
  for (const Description& part : description.parts) result.parts.push_back(copy(part));
  return result;
}

template <class... Descriptions>
Description in_order(Descriptions... parts) {
  Description all;
  (all.parts.push_back(std::move(parts)), ...);
  return all;
}

class Reader {
 public:
  explicit Reader(const Source& tag) : tag_(tag) {}

  // `ends` are those of the enclosing tag, which free text must not run past.
  Description format(const Json& node, const Texts& ends) const {
    const std::string type = text_at(node, "type");
    if (type == "const_string") return marker(text_at(node, "value"));
    if (type == "json_schema") return schema(node, "json_schema");
    if (type == "regex") return regex(source(text_at(node, "pattern")));
    if (type == "grammar") return context_free(source(text_at(node, "grammar")));
    if (type == "any_text") return free_text(node, ends);
    if (type == "sequence") return sequence(elements(node, ends));
    if (type == "or") return choice(elements(node, ends));
    if (type == "optional") return optional(content(node, ends));
    if (type == "star") return repeat(content(node, ends));
    if (type == "plus") return repeat(content(node, ends), 1);
    if (type == "tag") return tag(node);
    if (type == "triggered_tags") return triggered(node, "tags", ends);
    if (type == "tags_with_separator") return separated(node);
    throw Error("the format `{:.80}` is not supported", type);
  }

  Description triggered(const Json& node, const char* key, Texts ends) const {
    std::ranges::move(texts_at(node, "triggers"), std::back_inserter(ends));
    Description text = free_text(node, ends);
    Description any = tags(node, key);
    const bool needed = is_set(node, "at_least_one");
    if (is_set(node, "stop_after_first")) {
      return needed ? any : in_order(std::move(text), optional(std::move(any)));
    }
    Description each = repeat(in_order(std::move(any), copy(text)), needed ? 1 : 0);
    return needed ? each : in_order(std::move(text), std::move(each));
  }

 private:
  static bool is_set(const Json& node, const char* key) {
    return node.contains(key) && node[key] == true;
  }

  Source source(std::string text) const { return {std::move(text), tag_.field, tag_.strict}; }

  Description schema(const Json& node, const char* key) const {
    if (!node.contains(key)) throw Error("expected `{}`", key);
    if (node.contains("style") && node["style"] != "json") throw Error("`style` must be json");
    return json(source(node[key].dump()));
  }

  static Description free_text(const Json& node, Texts ends) {
    std::ranges::move(texts_at(node, "excludes"), std::back_inserter(ends));
    return copy(text_without(std::move(ends)));
  }

  Description content(const Json& node, const Texts& ends) const {
    return format(member(node, "content", Json::value_t::object), ends);
  }

  Parts elements(const Json& node, const Texts& ends) const {
    Parts parts;
    for (const Json& element : list_at(node, "elements")) parts.push_back(format(element, ends));
    return parts;
  }

  Description tag(const Json& node) const {
    Description begin = marker(text_at(node, "begin"));
    const Texts ends = texts_at(node, "end");
    Parts closings;
    for (const std::string& end : ends) closings.push_back(marker(end));
    return in_order(std::move(begin),
                    node.contains("schema") ? schema(node, "schema") : content(node, ends),
                    ends.empty() ? Description() : choice(std::move(closings)));
  }

  Description tags(const Json& node, const char* key) const {
    Parts parts;
    for (const Json& one : list_at(node, key)) parts.push_back(tag(one));
    return choice(std::move(parts));
  }

  Description separated(const Json& node) const {
    Description all = tags(node, "tags");
    if (!is_set(node, "stop_after_first")) {
      Description more = repeat(in_order(marker(text_at(node, "separator")), copy(all)));
      all = in_order(std::move(all), std::move(more));
    }
    return is_set(node, "at_least_one") ? all : optional(std::move(all));
  }

  const Source& tag_;
};

}  // namespace

Description read_structural_tag(const Source& tag) {
  const Json root = parse_client_json(tag.text);
  const Reader reader(tag);
  if (root.contains("structures")) return reader.triggered(root, "structures", {});
  return reader.format(member(root, "format", Json::value_t::object), {});
}

}  // namespace sluice::text::grammar

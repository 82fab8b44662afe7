#include "cli/flags/json.h"

#include "base/error.h"
#include "server/json/reader.h"
#include "server/json/writer.h"

namespace sluice::cli {

namespace json = server::json;

std::string parse_json_object(std::string_view text) {
  try {
    return json::Document(text).root().dump();
  } catch (const RequestError& error) {
    throw Error(R"(must be a JSON object such as '{{"key": true}}': {})", error.what());
  }
}

std::string json_string(std::string_view text) {
  std::string quoted;
  json::Writer(quoted).value(text);
  return quoted;
}

std::string json_or_string(std::string_view text) {
  try {
    const json::Document wrapped(fmt::format(R"({{"": {}}})", text));
    if (wrapped.root().members().size() == 1) return wrapped.root()[""].dump();
  } catch (const RequestError&) {
    // so it is a string
  }
  return json_string(text);
}

std::string with_member(std::string_view object, std::string_view path, std::string_view value) {
  const json::Document document(parse_json_object(object));
  const std::string_view key = path.substr(0, path.find('.'));
  std::string member(value);
  if (key.size() < path.size()) {
    const json::Value inner = document.root()[key];
    member =
        with_member(inner.is_object() ? inner.dump() : "{}", path.substr(key.size() + 1), value);
  }
  return json::write_object([&](json::Writer& out) {
    for (const auto& [name, other] : document.root().members()) {
      if (name != key) out.key(name).raw(other.dump());
    }
    out.key(key).raw(member);
  });
}

}  // namespace sluice::cli

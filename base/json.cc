#include "base/json.h"

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace sluice {

nlohmann::json parse_json_object(std::string_view text, const std::filesystem::path& file) {
  nlohmann::json value;
  try {
    value = nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    // Drops the library's "[json.exception.…] " and its quotation of the input, which may be huge.
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find("] ") + 2);
    throw Error("{}: invalid JSON: {}", file.string(), cause.substr(0, cause.find("; last read")));
  }
  if (!value.is_object()) throw Error("{}: expected a JSON object", file.string());
  return value;
}

}  // namespace sluice

#include "engine/checkpoint/config.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/file.h"
#include "base/json.h"

namespace sluice::engine {
namespace {

using nlohmann::json;

// Far above any real size, and low enough that sums of a few sizes fit in an int.
constexpr int kLargestSize = 1 << 24;

}  // namespace

Config::Config(std::shared_ptr<const json> object, std::string location)
    : object_(std::move(object)), location_(std::move(location)) {}

Config Config::read(const std::filesystem::path& file) {
  return {std::make_shared<json>(parse_json_object(read_file(file), file)), file.string() + ": "};
}

bool Config::has(std::string_view key) const { return object_->contains(key) && !is_null(key); }

bool Config::is_null(std::string_view key) const {
  return object_->contains(key) && object_->at(key).is_null();
}

const json& Config::at(std::string_view key) const {
  if (!has(key)) reject(key, "is missing");
  return object_->at(key);
}

int Config::integer(std::string_view key, std::optional<int> fallback, int lowest) const {
  if (fallback && !has(key)) return *fallback;
  const json& value = at(key);
  if (!value.is_number() || value < lowest || value > kLargestSize || value != value.get<int>()) {
    reject(key, fmt::format("must be a whole number from {} to {}", lowest, kLargestSize));
  }
  return value.get<int>();
}

int Config::size(std::string_view key, std::optional<int> fallback) const {
  return integer(key, fallback, 1);
}

int Config::count(std::string_view key, std::optional<int> fallback) const {
  return integer(key, fallback, 0);
}

double Config::number(std::string_view key, std::optional<double> fallback) const {
  if (fallback && !has(key)) return *fallback;
  const json& value = at(key);
  if (!value.is_number() || value < 1e-30 || value > 1e30) reject(key, "must be a number above 0");
  return value.get<double>();
}

bool Config::flag(std::string_view key, bool fallback) const {
  if (!has(key)) return fallback;
  if (!at(key).is_boolean()) reject(key, "must be true or false");
  return at(key).get<bool>();
}

std::string Config::text(std::string_view key, std::optional<std::string> fallback) const {
  if (fallback && !has(key)) return *std::move(fallback);
  if (!at(key).is_string()) reject(key, "must be a string");
  return at(key).get<std::string>();
}

std::vector<std::string> Config::texts(std::string_view key) const {
  const json& list = at(key);
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), std::mem_fn(&json::is_string))) {
    reject(key, "must be a list of strings");
  }
  return list.get<std::vector<std::string>>();
}

Config Config::object(std::string_view key) const {
  std::string location = fmt::format("{}{}.", location_, key);
  if (!has(key)) return {std::make_shared<json>(json::object()), std::move(location)};
  if (!at(key).is_object()) reject(key, "must be an object");
  return {std::shared_ptr<const json>(object_, &at(key)), std::move(location)};
}

void Config::reject(std::string_view key, std::string_view reason) const {
  const bool quotable = has(key) && object_->at(key).is_primitive();
  throw Error("{}{}{} {}", location_, key, quotable ? " (" + object_->at(key).dump() + ")" : "",
              reason);
}

}  // namespace sluice::engine

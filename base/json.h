#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace sluice {

// Parses text that came from `file` and must be an object, or throws an Error that names the file.
nlohmann::json parse_json_object(std::string_view text, const std::filesystem::path& file);

}  // namespace sluice

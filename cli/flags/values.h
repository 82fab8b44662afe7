// Reads values as people write them. A bad one throws an Error of the form "must be X, not 'Y'".
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace sluice::cli {

// Takes vLLM's suffixes: k, m, g and t are powers of 1000 and allow a fraction (25.6k), while K, M,
// G and T are powers of 1024.
std::int64_t parse_integer(std::string_view text, std::int64_t min, std::int64_t max);

double parse_real(std::string_view text, double min, double max);

std::chrono::milliseconds parse_seconds(std::string_view text, double min);

// YAML's spellings: true, yes, on and their opposites, in any case; also 1 and 0.
bool parse_bool(std::string_view text);

// Returns the index in `names`, ignoring case.
std::size_t parse_choice(std::string_view text, std::span<const std::string_view> names);

std::string_view trim(std::string_view text);

}  // namespace sluice::cli

// Checks on every name that becomes part of a path in the cache, whether a user or a server gave
// it.
#pragma once

#include <string_view>

namespace sluice::engine::hub {

// "name" or "owner/name", by the hub's rules.
bool is_model_id(std::string_view text);

// A relative path that stays under the folder it is appended to.
bool is_contained_path(std::string_view text);

bool is_sha1(std::string_view text);  // a commit, or the git hash of a small file
bool is_sha256(std::string_view text);

}  // namespace sluice::engine::hub

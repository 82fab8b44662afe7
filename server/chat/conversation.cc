#include "server/chat/conversation.h"

#include <array>
#include <cstddef>

namespace sluice::server {
namespace {

// In the order of Role.
constexpr std::array<std::string_view, 5> kRoleNames{"system", "developer", "user", "assistant",
                                                     "tool"};

}  // namespace

std::optional<Role> parse_role(std::string_view name) {
  if (name == "function") return Role::kTool;
  for (std::size_t i = 0; i < kRoleNames.size(); ++i) {
    if (kRoleNames[i] == name) return static_cast<Role>(i);
  }
  return std::nullopt;
}

std::string_view role_name(Role role) { return kRoleNames.at(static_cast<std::size_t>(role)); }

}  // namespace sluice::server

#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "base/gguf.h"
#include "base/types.h"

namespace sluice::text {

// The tokens that a GGUF file lists, if any. A view of the file, which must outlive it.
class GgufTokens {
 public:
  // By their numbers in the file.
  enum class Kind : std::uint8_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

  // Throws Error, as do the members, naming the key at fault.
  explicit GgufTokens(const Gguf& file);

  TokenId size() const { return static_cast<TokenId>(pieces_.size()); }
  std::string_view piece(TokenId id) const { return pieces_[id]; }  // valid UTF-8
  Kind kind(TokenId id) const { return kinds_[id]; }

  // The token that the file gives a role: "bos", "eos", "unknown", "padding", ...
  std::optional<TokenId> find_role(std::string_view role) const;
  TokenId role(std::string_view role) const;

  // Those that end a reply.
  std::vector<TokenId> end_tokens() const;

 private:
  const Gguf* file_;
  std::vector<std::string_view> pieces_;
  std::vector<Kind> kinds_;
};

}  // namespace sluice::text

#include "text/tokenizer/gguf_tokens.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "text/tokenizer/vocabulary.h"
#include "text/utf8.h"

namespace sluice::text {
namespace {

constexpr std::string_view kPieces = "tokenizer.ggml.tokens";
constexpr std::string_view kKinds = "tokenizer.ggml.token_type";

// The converter keeps only one of a model's end tokens. Like llama.cpp, know the others by sight.
constexpr auto kEndPieces = std::to_array<std::string_view>(
    {"</s>", "<end_of_turn>", "<|call|>", "<|end_of_text|>", "<|endoftext|>", "<|end|>",
     "<|eom_id|>", "<|eot_id|>", "<|im_end|>", "<|return|>"});

std::string key_of(std::string_view role) {
  return fmt::format("tokenizer.ggml.{}_token_id", role);
}

}  // namespace

GgufTokens::GgufTokens(const Gguf& file) : file_(&file) {
  if (!file.has(kPieces)) return;
  pieces_ = file.texts(kPieces);
  if (pieces_.size() > Vocabulary::kMaxId) {
    file.reject(kPieces, fmt::format("has more than {} entries", Vocabulary::kMaxId));
  }
  if (const auto bad = std::ranges::find_if_not(pieces_, utf8::is_valid); bad != pieces_.end()) {
    file.reject(kPieces, fmt::format("is not UTF-8 at index {}", bad - pieces_.begin()));
  }
  if (!file.has(kKinds)) {
    kinds_.assign(pieces_.size(), Kind::kNormal);
    return;
  }
  for (const double kind : file.numbers(kKinds, pieces_.size())) {
    if (kind < static_cast<int>(Kind::kNormal) || kind > static_cast<int>(Kind::kByte)) {
      file.reject(kKinds, fmt::format("has the unknown type {} at index {}", kind, kinds_.size()));
    }
    kinds_.push_back(static_cast<Kind>(static_cast<int>(kind)));
  }
}

std::optional<TokenId> GgufTokens::find_role(std::string_view role) const {
  return file_->has(key_of(role)) ? std::optional(this->role(role)) : std::nullopt;
}

TokenId GgufTokens::role(std::string_view role) const {
  return file_->integer(key_of(role), 0, size() - 1);
}

std::vector<TokenId> GgufTokens::end_tokens() const {
  std::vector<TokenId> ids;
  for (const std::string_view role : {"eos", "eot", "eom"}) {
    if (const std::optional<TokenId> id = find_role(role)) ids.push_back(*id);
  }
  // gpt-oss ends a reply with <|return|>. Its <|end|> closes each message within one.
  const bool has_return =
      std::ranges::find(pieces_, std::string_view("<|return|>")) != pieces_.end();
  for (TokenId id = 0; id < size(); ++id) {
    if (kind(id) != Kind::kControl || (has_return && piece(id) == "<|end|>")) continue;
    if (std::ranges::count(kEndPieces, piece(id)) > 0) ids.push_back(id);
  }
  return ids;
}

}  // namespace sluice::text

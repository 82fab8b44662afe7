#pragma once

#include <string_view>
#include <vector>

#include "base/gguf.h"
#include "base/types.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/decoder.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/pre_tokenizer.h"

namespace sluice::text {

// What ByteLevel splits at, unless it is told not to.
inline constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// The tokens that go round a text when special tokens are asked for.
struct PostProcessor {
  std::vector<TokenId> before;
  std::vector<TokenId> after;
};

// Everything that a tokenizer.json describes.
struct Components {
  Bpe model;
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  PostProcessor post_processor;
  Decoder decoder;
  std::vector<AddedToken> added_tokens;  // no two have the same content
  TokenId id_limit = 0;                  // above every id in the members before
};

// Throws Error, naming the field that is malformed or unsupported.
Components parse_components(std::string_view json);

// Those of the tokenizer.json that the file was made from. Throws Error, naming the file and key.
Components read_components(const Gguf& file);

}  // namespace sluice::text

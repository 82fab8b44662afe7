// GGUF keeps a tokenizer's tables and only names its style. This puts back the steps of the
// tokenizer.json that each name stands for.

#include <algorithm>
#include <array>
#include <unordered_set>

#include "base/error.h"
#include "text/tokenizer/components.h"
#include "text/tokenizer/gguf_tokens.h"

namespace sluice::text {
namespace {

using Kind = GgufTokens::Kind;

constexpr std::string_view kPieces = "tokenizer.ggml.tokens";
constexpr std::string_view kNfc = "tokenizer.ggml.normalizer.nfc";
constexpr std::string_view kPrependScheme = "tokenizer.ggml.metaspace.prepend_scheme";
constexpr const char* kSpace = "▁";
constexpr std::string_view kOtherwise = "; name the original model with --tokenizer";

// A kind of byte-level BPE.
struct Style {
  std::string_view name;                   // in tokenizer.ggml.pre
  std::array<std::string_view, 5> splits;  // each isolates its matches, in turn
  bool ignore_merges = false;
  // Unless the file says:
  bool adds_bos = false;
  bool nfc = false;
};

constexpr std::string_view kDigit = R"(\p{N})";
constexpr std::string_view kLlama3Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen2Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kTekkenWords =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kGpt4oWords =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kDeepSeekScripts = "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+";

constexpr std::array kStyles{
    Style{"deepseek-coder",
          {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", kDeepSeekScripts, kDigit}},
    Style{.name = "deepseek-r1-qwen", .splits = {kQwen2Words}, .nfc = true},
    Style{"gpt-2", {kGpt2Words}},
    Style{.name = "gpt-4o", .splits = {kGpt4oWords}, .ignore_merges = true},
    Style{.name = "llama-bpe", .splits = {kLlama3Words}, .ignore_merges = true, .adds_bos = true},
    Style{.name = "llama3", .splits = {kLlama3Words}, .ignore_merges = true, .adds_bos = true},
    Style{.name = "mpt", .splits = {kGpt2Words}, .nfc = true},
    Style{.name = "olmo", .splits = {kGpt2Words}, .nfc = true},
    Style{"phi-2", {kGpt2Words}},
    Style{.name = "qwen2", .splits = {kQwen2Words}, .nfc = true},
    Style{"refact", {kDigit, kGpt2Words}},
    Style{"smaug-bpe", {kLlama3Words}},
    Style{"smollm", {kDigit, kGpt2Words}},
    Style{"starcoder", {kDigit, kGpt2Words}},
    Style{.name = "tekken", .splits = {kTekkenWords}, .ignore_merges = true, .adds_bos = true},
};

const Style& find_style(const Gguf& file) {
  constexpr std::string_view kKey = "tokenizer.ggml.pre";
  const auto* style = std::ranges::find(kStyles, file.text(kKey, ""), &Style::name);
  if (style != kStyles.end()) return *style;
  std::string reason = file.has(kKey) ? "is not one of" : "is missing, and must be one of";
  for (const Style& known : kStyles) reason.append(" ").append(known.name);
  file.reject(kKey, reason.append(kOtherwise));
}

// Unused tokens only pad the embedding, and have no text.
Vocabulary read_vocabulary(const GgufTokens& tokens) {
  StringList pieces;
  std::vector<TokenId> ids;
  for (TokenId id = 0; id < tokens.size(); ++id) {
    if (tokens.kind(id) == Kind::kUnused || tokens.piece(id).empty()) continue;
    pieces.push_back(tokens.piece(id));
    ids.push_back(id);
  }
  return {std::move(pieces), std::move(ids)};
}

std::vector<AddedToken> read_added_tokens(const Gguf& file, const GgufTokens& tokens) {
  std::vector<AddedToken> added;
  std::unordered_set<std::string_view> seen;
  for (TokenId id = 0; id < tokens.size(); ++id) {
    const bool special = tokens.kind(id) == Kind::kControl || tokens.kind(id) == Kind::kUnknown;
    if ((!special && tokens.kind(id) != Kind::kUserDefined) || tokens.piece(id).empty()) continue;
    if (!seen.insert(tokens.piece(id)).second) {
      file.reject(kPieces, fmt::format("repeats a token at index {}", id));
    }
    const std::string content(tokens.piece(id));
    added.push_back({.id = id, .content = content, .pattern = content, .special = special});
  }
  return added;
}

Bpe read_merges(const Gguf& file, Vocabulary vocabulary, const BpeOptions& options) {
  constexpr std::string_view kKey = "tokenizer.ggml.merges";
  StringList merges;
  for (const std::string_view merge : file.texts(kKey)) {
    const std::size_t space = merge.find(' ');
    if (space == std::string_view::npos) {
      file.reject(kKey, fmt::format("is not a pair at index {}", merges.size() / 2));
    }
    merges.push_back(merge.substr(0, space));
    merges.push_back(merge.substr(space + 1));
  }
  try {
    return {std::move(vocabulary), merges, options};
  } catch (const Error&) {
    file.reject(kKey, fmt::format("needs a token that {} lacks", kPieces));
  }
}

// SentencePiece joins any two neighbours that make a piece, the best score first. As merges, that
// is each way of cutting each piece in two. Ties go as in Llama 2's tokenizer.json.
StringList merges_from_scores(const Gguf& file, const GgufTokens& tokens,
                              const Vocabulary& vocabulary) {
  // The work is quadratic in a piece's length. Real ones have up to 16 characters.
  constexpr std::size_t kLongestPiece = 256;
  constexpr std::size_t kMostMerges = 1 << 21;
  struct Merge {
    TokenId left;
    TokenId right;
    TokenId whole;
  };
  const auto find_normal = [&](std::string_view piece) {
    const std::optional<TokenId> id = vocabulary.find(piece);
    return id && tokens.kind(*id) == Kind::kNormal ? id : std::nullopt;
  };

  std::vector<Merge> found;
  for (TokenId id = 0; id < tokens.size(); ++id) {
    if (tokens.kind(id) != Kind::kNormal) continue;
    const std::string_view piece = tokens.piece(id);
    if (piece.size() > kLongestPiece || found.size() > kMostMerges) {
      file.reject(kPieces, fmt::format("has too long a piece, or too many, at index {}", id));
    }
    for (std::size_t cut = 1; cut < piece.size(); ++cut) {
      const std::optional<TokenId> left = find_normal(piece.substr(0, cut));
      const std::optional<TokenId> right = left ? find_normal(piece.substr(cut)) : std::nullopt;
      if (right) found.push_back({*left, *right, id});
    }
  }
  const std::vector<double> scores = file.numbers("tokenizer.ggml.scores", tokens.size());
  std::ranges::sort(found, {}, [&](const Merge& merge) {
    return std::tuple(-scores[merge.whole], merge.whole, merge.left);
  });
  StringList merges;
  for (const Merge& merge : found) {
    merges.push_back(tokens.piece(merge.left));
    merges.push_back(tokens.piece(merge.right));
  }
  return merges;
}

Normalizer read_normalizer(const Gguf& file, bool usual_nfc) {
  for (const std::string_view key :
       {"tokenizer.ggml.normalizer.strip_accents", "tokenizer.ggml.remove_extra_whitespaces"}) {
    if (file.flag(key, false)) file.reject(key, "is not supported");
  }
  Normalizer normalizer;
  if (file.flag(kNfc, usual_nfc)) {
    normalizer.steps.emplace_back(Normalizer::UnicodeForm{false, /*composed=*/true});
  }
  if (file.flag("tokenizer.ggml.normalizer.lowercase", false)) {
    normalizer.steps.emplace_back(Normalizer::Lowercase{});
  }
  return normalizer;
}

PostProcessor read_post_processor(const Gguf& file, const GgufTokens& tokens, bool usual_bos) {
  PostProcessor added;
  if (file.flag("tokenizer.ggml.add_bos_token", usual_bos)) added.before = {tokens.role("bos")};
  if (file.flag("tokenizer.ggml.add_eos_token", false)) added.after = {tokens.role("eos")};
  return added;
}

Components read_byte_level(const Gguf& file, const GgufTokens& tokens) {
  const Style& style = find_style(file);
  Components result{
      .model = read_merges(file, read_vocabulary(tokens), {.ignore_merges = style.ignore_merges}),
      .normalizer = read_normalizer(file, style.nfc),
      .post_processor = read_post_processor(file, tokens, style.adds_bos),
      .decoder = {.bytes = Decoder::Bytes::kAlphabet}};
  for (const std::string_view split : style.splits) {
    if (split.empty()) break;
    result.pre_tokenizer.steps.emplace_back(
        PreTokenizer::Split{Pattern::regex(split), PreTokenizer::Behavior::kIsolated});
  }
  result.pre_tokenizer.steps.emplace_back(PreTokenizer::ToByteAlphabet{});
  return result;
}

// Returns whether a text gets a space in front. Only newer files say that their tokenizer.json has
// a Metaspace; the others get Llama 2's prefix, which also follows every special token.
bool add_space_steps(const Gguf& file, Components& components) {
  std::vector<PreTokenizer::Step>& steps = components.pre_tokenizer.steps;
  steps.emplace_back(PreTokenizer::ReplaceSpaces{kSpace});
  if (!file.has(kPrependScheme)) {
    const bool prefixed = file.flag("tokenizer.ggml.add_space_prefix", true);
    if (prefixed) components.normalizer.steps.emplace_back(Normalizer::Prepend{kSpace});
    return prefixed;
  }
  const std::string_view scheme = file.text(kPrependScheme);
  if (scheme == "never") return false;
  if (scheme != "first" && scheme != "always") file.reject(kPrependScheme, "is not supported");
  steps.emplace_back(PreTokenizer::EnsurePrefix{kSpace, scheme == "first"});
  return true;
}

Components read_sentencepiece(const Gguf& file, const GgufTokens& tokens) {
  BpeOptions options{.fuse_unk = true, .byte_fallback = true};
  if (const auto unknown = tokens.find_role("unknown")) options.unk_token = tokens.piece(*unknown);
  Vocabulary vocabulary = read_vocabulary(tokens);
  const StringList merges = merges_from_scores(file, tokens, vocabulary);
  Components result{.model = {std::move(vocabulary), merges, options},
                    .normalizer = read_normalizer(file, false),
                    .post_processor = read_post_processor(file, tokens, true),
                    .decoder = {.rewrites = {{Pattern::literal(kSpace), " ", " "}},
                                .bytes = Decoder::Bytes::kFallback}};
  if (add_space_steps(file, result)) {
    result.decoder.stripped = " ";
    result.decoder.strip_count = 1;
  }
  return result;
}

}  // namespace

Components read_components(const Gguf& file) {
  constexpr std::string_view kKey = "tokenizer.ggml.model";
  const std::string_view model = file.text(kKey);
  if (model != "gpt2" && model != "llama") {
    file.reject(kKey, fmt::format("is neither gpt2 nor llama{}", kOtherwise));
  }
  const GgufTokens tokens(file);
  if (tokens.size() == 0) file.reject(kPieces, "is missing or empty");
  Components result =
      model == "gpt2" ? read_byte_level(file, tokens) : read_sentencepiece(file, tokens);
  result.added_tokens = read_added_tokens(file, tokens);
  // Padding at the end is no part of the tokenizer, unless it is to be added to a text.
  result.id_limit = result.model.vocabulary().id_limit();
  for (const auto& ids : {result.post_processor.before, result.post_processor.after}) {
    for (const TokenId id : ids) result.id_limit = std::max(result.id_limit, id + 1);
  }
  return result;
}

}  // namespace sluice::text

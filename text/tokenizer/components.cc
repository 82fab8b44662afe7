#include "text/tokenizer/components.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "text/tokenizer/document.h"
#include "text/utf8.h"

namespace sluice::text {
namespace {

using Json = nlohmann::json;
using Behavior = PreTokenizer::Behavior;

// A value in the file, with its path for messages. What is absent reads as null.
class Field {
 public:
  Field(const Json& value, std::string path) : value_(&value), path_(std::move(path)) {}

  Field operator[](const std::string& key) const {
    static const Json kAbsent;
    require(value_->is_object(), "an object");
    const auto member = value_->find(key);
    return {member == value_->end() ? kAbsent : *member, path_.empty() ? key : path_ + "." + key};
  }

  explicit operator bool() const { return !value_->is_null(); }
  bool equals(const Json& other) const { return *value_ == other; }

  std::vector<Field> items() const {
    require(value_->is_array(), "a list");
    std::vector<Field> fields;
    for (const Json& item : *value_) {
      fields.emplace_back(item, fmt::format("{}[{}]", path_, fields.size()));
    }
    return fields;
  }

  std::string text() const {
    require(value_->is_string(), "a string");
    return value_->get<std::string>();
  }

  std::string character() const {
    require(utf8::length(text()) == 1, "one character");
    return text();
  }

  bool flag(bool absent = false) const {
    require(!*this || value_->is_boolean(), "true or false");
    return *this ? value_->get<bool>() : absent;
  }

  int integer_below(int limit) const {
    require(value_->is_number_unsigned() && std::cmp_less(value_->get<std::uint64_t>(), limit),
            fmt::format("an integer from 0 to {}", limit - 1));
    return value_->get<int>();
  }

  void require(bool condition, std::string_view expected) const {
    if (!condition) throw Error("{} must be {}", path_.empty() ? "the file" : path_, expected);
  }

  [[noreturn]] void refuse(std::string_view detail = "") const {
    throw Error("{} {} is not supported{}", path_, value_->dump(), detail);
  }

 private:
  const Json* value_;
  std::string path_;
};

// A component's steps in order, with every Sequence opened.
std::vector<Field> steps_of(const Field& component, const std::string& list_key) {
  constexpr std::size_t kMaxSteps = 64;
  std::vector<Field> steps;
  std::vector<Field> pending;
  if (component) pending.push_back(component);
  while (!pending.empty()) {
    Field next = std::move(pending.back());
    pending.pop_back();
    if (next["type"].text() == "Sequence") {
      const std::vector<Field> items = next[list_key].items();
      pending.insert(pending.end(), items.rbegin(), items.rend());
    } else {
      steps.push_back(std::move(next));
    }
  }
  component.require(steps.size() <= kMaxSteps, fmt::format("at most {} steps", kMaxSteps));
  return steps;
}

Pattern parse_pattern(const Field& pattern) {
  if (const Field regex = pattern["Regex"]) return Pattern::regex(regex.text());
  return Pattern::literal(pattern["String"].text());
}

Normalizer::Step parse_normalizer_step(const Field& step) {
  const std::string type = step["type"].text();
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    return Normalizer::UnicodeForm{.compatibility = type[2] == 'K', .composed = type.back() == 'C'};
  }
  if (type == "Lowercase") return Normalizer::Lowercase{};
  if (type == "Prepend") return Normalizer::Prepend{step["prepend"].text()};
  if (type == "Replace") {
    return Normalizer::Replace{parse_pattern(step["pattern"]), step["content"].text()};
  }
  if (type == "Strip") {
    return Normalizer::Strip{step["strip_left"].flag(), step["strip_right"].flag()};
  }
  step["type"].refuse();
}

Behavior parse_behavior(const Field& behavior) {
  const std::string name = behavior ? behavior.text() : "Isolated";
  if (name == "Removed") return Behavior::kRemoved;
  if (name == "Isolated") return Behavior::kIsolated;
  if (name == "MergedWithPrevious") return Behavior::kMergedWithPrevious;
  if (name == "MergedWithNext") return Behavior::kMergedWithNext;
  if (name == "Contiguous") return Behavior::kContiguous;
  behavior.refuse();
}

// "always", "first" or "never". Older files have add_prefix_space instead.
std::string prepend_scheme(const Field& metaspace) {
  if (!metaspace["add_prefix_space"].flag(true)) return "never";
  const Field scheme = metaspace["prepend_scheme"];
  std::string name = scheme ? scheme.text() : "always";
  if (name != "always" && name != "first" && name != "never") scheme.refuse();
  return name;
}

PreTokenizer::Split parse_split(const Field& step) {
  const std::string type = step["type"].text();
  if (type == "Split") {
    return {parse_pattern(step["pattern"]), parse_behavior(step["behavior"]),
            step["invert"].flag()};
  }
  if (type == "Digits") {
    return {Pattern::regex(R"(\p{N})"),
            step["individual_digits"].flag() ? Behavior::kIsolated : Behavior::kContiguous};
  }
  if (type == "Punctuation") {
    return {Pattern::regex(R"([\p{P}$+<=>^`|~])"), parse_behavior(step["behavior"])};
  }
  if (type == "Whitespace") {
    return {Pattern::regex(R"([\w\x{200C}\x{200D}]+|[^\w\x{200C}\x{200D}\s]+)"), Behavior::kRemoved,
            true};
  }
  if (type == "WhitespaceSplit") return {Pattern::regex(R"(\s)"), Behavior::kRemoved};
  step["type"].refuse();
}

void add_byte_level(const Field& step, std::vector<PreTokenizer::Step>& out) {
  if (step["add_prefix_space"].flag(true)) out.emplace_back(PreTokenizer::EnsurePrefix{" "});
  if (step["use_regex"].flag(true)) {
    out.emplace_back(PreTokenizer::Split{Pattern::regex(kGpt2Words), Behavior::kIsolated});
  }
  out.emplace_back(PreTokenizer::ToByteAlphabet{});
}

void add_metaspace(const Field& step, std::vector<PreTokenizer::Step>& out) {
  const std::string space = step["replacement"].character();
  const std::string scheme = prepend_scheme(step);
  out.emplace_back(PreTokenizer::ReplaceSpaces{space});
  if (scheme != "never") out.emplace_back(PreTokenizer::EnsurePrefix{space, scheme == "first"});
  if (step["split"].flag(true)) {
    out.emplace_back(PreTokenizer::Split{Pattern::literal(space), Behavior::kMergedWithNext});
  }
}

PreTokenizer parse_pre_tokenizer(const Field& component) {
  PreTokenizer result;
  for (const Field& step : steps_of(component, "pretokenizers")) {
    if (step["type"].equals("ByteLevel")) {
      add_byte_level(step, result.steps);
    } else if (step["type"].equals("Metaspace")) {
      add_metaspace(step, result.steps);
    } else {
      result.steps.emplace_back(parse_split(step));
    }
  }
  return result;
}

PostProcessor parse_template(const Field& step, TokenId id_limit) {
  PostProcessor result;
  int sequences = 0;
  for (const Field& item : step["single"].items()) {
    if (item["Sequence"]) {
      ++sequences;
      continue;
    }
    const Field token = step["special_tokens"][item["SpecialToken"]["id"].text()];
    for (const Field& id : token["ids"].items()) {
      (sequences == 0 ? result.before : result.after).push_back(id.integer_below(id_limit));
    }
  }
  step["single"].require(sequences == 1, "a template with exactly one Sequence");
  return result;
}

PostProcessor parse_post_processor(const Field& component, TokenId id_limit) {
  std::optional<PostProcessor> result;
  for (const Field& step : steps_of(component, "processors")) {
    const Field type = step["type"];
    if (type.equals("ByteLevel")) continue;  // it only adjusts offsets
    if (!type.equals("TemplateProcessing")) type.refuse();
    if (result) type.refuse(" twice");
    result = parse_template(step, id_limit);
  }
  return result.value_or(PostProcessor{});
}

Decoder::Rewrite parse_rewrite(const Field& step) {
  if (step["type"].equals("Replace")) {
    return {parse_pattern(step["pattern"]), step["content"].text(), step["content"].text()};
  }
  return {Pattern::literal(step["replacement"].character()), " ",
          prepend_scheme(step) == "never" ? " " : ""};
}

// Accepts the orders that can be streamed: rewrites, then a byte decoder, Fuse, and Strip.
Decoder parse_decoder(const Field& component) {
  constexpr int kMaxStripCount = 64;
  Decoder result{.joins_with_spaces = !component};
  bool fused = false;
  for (const Field& step : steps_of(component, "decoders")) {
    const std::string type = step["type"].text();
    const bool sees_pieces = !fused && result.bytes == Decoder::Bytes::kLiteral;
    if (sees_pieces && (type == "Replace" || type == "Metaspace")) {
      result.rewrites.push_back(parse_rewrite(step));
    } else if (sees_pieces && type == "ByteFallback") {
      result.bytes = Decoder::Bytes::kFallback;
    } else if (sees_pieces && type == "ByteLevel") {
      result.bytes = Decoder::Bytes::kAlphabet;
      fused = true;
    } else if (type == "Fuse") {
      fused = true;
    } else if (fused && type == "Strip" && result.stripped.empty()) {
      if (!step["stop"].equals(0)) step["stop"].refuse();
      result.stripped = step["content"].character();
      result.strip_count = step["start"].integer_below(kMaxStripCount);
    } else {
      step["type"].refuse(sees_pieces ? "" : " at this place in the sequence");
    }
  }
  return result;
}

Bpe parse_model(const Field& model, ModelTables tables) {
  // The oldest files leave the type out.
  if (model["type"] && !model["type"].equals("BPE")) model["type"].refuse("; only BPE is");
  model["vocab"].require(!tables.ids.empty(), "an object that maps tokens to ids");
  model["merges"].require(model["merges"].equals(Json::array()), "a list; only BPE is supported");
  if (model["dropout"] && !model["dropout"].equals(0)) model["dropout"].refuse();
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (model[affix] && !model[affix].equals("")) model[affix].refuse();
  }
  BpeOptions options{.fuse_unk = model["fuse_unk"].flag(),
                     .byte_fallback = model["byte_fallback"].flag(),
                     .ignore_merges = model["ignore_merges"].flag()};
  if (const Field unk = model["unk_token"]) options.unk_token = unk.text();
  return {Vocabulary(std::move(tables.pieces), std::move(tables.ids)), tables.merges, options};
}

// As `tokenizers` does, this ignores the ids in the file: a token keeps its id in the model's
// vocabulary, and the others are numbered on from there.
std::vector<AddedToken> parse_added_tokens(const Field& list, const Vocabulary& vocabulary,
                                           const Normalizer& normalizer) {
  std::vector<AddedToken> tokens;
  if (!list) return tokens;
  std::unordered_map<std::string, std::size_t> index_of;
  TokenId next_id = vocabulary.piece_count();
  for (const Field& entry : list.items()) {
    const std::string content = entry["content"].text();
    if (content.empty()) continue;
    const auto [index, is_new] = index_of.try_emplace(content, tokens.size());
    if (is_new) {
      const std::optional<TokenId> id = vocabulary.find(content);
      tokens.push_back({.id = id ? *id : next_id++, .content = content});
    }
    AddedToken& token = tokens[index->second];
    token.special |= entry["special"].flag();
    token.normalized = entry["normalized"].flag();
    token.single_word = entry["single_word"].flag();
    token.lstrip = entry["lstrip"].flag();
    token.rstrip = entry["rstrip"].flag();
    token.pattern = token.normalized ? normalizer.normalize(content) : content;
  }
  return tokens;
}

}  // namespace

Components parse_components(std::string_view json) {
  Json tree;
  ModelTables tables = read_document(json, tree);
  const Field root(tree, "");

  Components result{.model = parse_model(root["model"], std::move(tables))};
  for (const Field& step : steps_of(root["normalizer"], "normalizers")) {
    result.normalizer.steps.push_back(parse_normalizer_step(step));
  }
  result.pre_tokenizer = parse_pre_tokenizer(root["pre_tokenizer"]);
  result.decoder = parse_decoder(root["decoder"]);

  const Vocabulary& vocabulary = result.model.vocabulary();
  result.added_tokens = parse_added_tokens(root["added_tokens"], vocabulary, result.normalizer);
  result.id_limit = vocabulary.id_limit();
  for (const AddedToken& token : result.added_tokens) {
    result.id_limit = std::max(result.id_limit, token.id + 1);
  }
  result.post_processor = parse_post_processor(root["post_processor"], result.id_limit);
  return result;
}

}  // namespace sluice::text

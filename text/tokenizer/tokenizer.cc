#include "text/tokenizer/tokenizer.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "base/saved_file.h"
#include "text/detokenizer.h"
#include "text/tokenizer/components.h"
#include "text/utf8.h"

namespace sluice::text {
namespace {

AddedTokenFinder make_finder(std::vector<AddedToken> tokens, bool normalized) {
  std::erase_if(tokens, [&](const AddedToken& token) { return token.normalized != normalized; });
  return AddedTokenFinder(std::move(tokens));
}

void check_encodable(std::string_view text) {
  // Positions in a word are 32 bits wide, and normalizing can multiply the size.
  constexpr std::size_t kMaxBytes = std::size_t{1} << 27U;
  if (text.size() > kMaxBytes) {
    throw RequestError(Fault::kInvalid, "", "the text is over {} bytes; shorten it", kMaxBytes);
  }
  if (const std::size_t valid = utf8::valid_prefix(text); valid < text.size()) {
    throw RequestError(Fault::kInvalid, "", "the text is not valid UTF-8 at byte {}", valid);
  }
}

std::vector<Marks> mark(std::string_view text, std::span<const Span> client_spans) {
  std::vector<Marks> marks(text.size());
  for (const Span span : client_spans) {
    SLUICE_CHECK(span.begin <= span.end && span.end <= text.size());
    std::ranges::fill(std::span(marks).subspan(span.begin, span.size()), kFromClient);
  }
  const std::size_t first_char_size = text.empty() ? 0 : utf8::decode(text, 0).size;
  for (Marks& byte : std::span(marks).first(first_char_size)) byte |= kFromFirstChar;
  return marks;
}

}  // namespace

// The components, and the tables derived from them.
struct Tokenizer::Pipeline : Components {
  explicit Pipeline(Components components)
      : Components(std::move(components)),
        raw_tokens(make_finder(added_tokens, false)),
        normalized_tokens(make_finder(added_tokens, true)),
        special(id_limit) {
    for (const AddedToken& token : added_tokens) {
      added_by_content[token.content] = token.id;
      added_by_id[token.id] = &token;
      special[token.id] = token.special;
    }
    for (TokenId id = 0; id < id_limit; ++id) {
      const std::string_view piece = decoder_input(id);
      bytes.push_back(piece.empty() ? "" : decoder.spell(piece, false));
    }
  }

  const AddedToken* added(TokenId id) const {
    const auto entry = added_by_id.find(id);
    return entry == added_by_id.end() ? nullptr : entry->second;
  }

  // An added token decodes to the text that it was found as.
  std::string_view decoder_input(TokenId id) const {
    const AddedToken* token = added(id);
    return token != nullptr ? token->pattern : model.vocabulary().piece(id);
  }

  bool has(TokenId id) const { return id >= 0 && id < id_limit; }

  AddedTokenFinder raw_tokens;
  AddedTokenFinder normalized_tokens;
  std::unordered_map<std::string_view, TokenId> added_by_content;
  std::unordered_map<TokenId, const AddedToken*> added_by_id;
  std::vector<bool> special;  // by id
  StringList bytes;           // by id
};

Tokenizer::Tokenizer(std::shared_ptr<const Pipeline> pipeline) : pipeline_(std::move(pipeline)) {}

Tokenizer Tokenizer::load(const std::filesystem::path& tokenizer_json) {
  return parse(read_text_file(tokenizer_json), tokenizer_json.string());
}

Tokenizer Tokenizer::load(const Gguf& file) {
  return Tokenizer(std::make_shared<const Pipeline>(read_components(file)));
}

Tokenizer Tokenizer::parse(std::string_view json, std::string_view file_name) {
  try {
    return Tokenizer(std::make_shared<const Pipeline>(parse_components(json)));
  } catch (const Error& error) {
    throw Error("{}: {}", file_name, error.what());
  }
}

std::vector<TokenId> Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  check_encodable(text);
  const Pipeline& pipeline = *pipeline_;
  std::vector<TokenId> ids;
  if (options.add_special_tokens) ids = pipeline.post_processor.before;

  WordEncoder words(pipeline.model);
  const AddedTokenFinder::TextSink encode_words = [&](MarkedView part) {
    // A special token can be in the model's vocabulary too, where merges could reach it.
    const std::vector<bool>* banned = part.has_client_text() ? &pipeline.special : nullptr;
    const bool at_start = (part.marks.front() & kFromFirstChar) != 0;
    pipeline.pre_tokenizer.split(part.text, at_start,
                                 [&](std::string_view word) { words.encode(word, banned, ids); });
  };
  const std::vector<Marks> marks = mark(text, options.client_spans);
  pipeline.raw_tokens.split({text, marks}, ids, [&](MarkedView part) {
    MarkedText storage;
    pipeline.normalized_tokens.split(pipeline.normalizer.normalize(part, storage), ids,
                                     encode_words);
  });

  const std::vector<TokenId>& after = pipeline.post_processor.after;
  if (options.add_special_tokens) ids.insert(ids.end(), after.begin(), after.end());
  return ids;
}

std::string Tokenizer::decode(std::span<const TokenId> ids, bool skip_special_tokens) const {
  Detokenizer detokenizer(*this, {}, skip_special_tokens);
  std::string text;
  for (const TokenId id : ids) text += detokenizer.push(id);
  text += detokenizer.flush();
  return text;
}

int Tokenizer::vocab_size() const { return pipeline_->id_limit; }

std::optional<TokenId> Tokenizer::find(std::string_view piece) const {
  const auto added = pipeline_->added_by_content.find(piece);
  if (added != pipeline_->added_by_content.end()) return added->second;
  return pipeline_->model.vocabulary().find(piece);
}

std::string_view Tokenizer::piece(TokenId id) const {
  const AddedToken* token = pipeline_->added(id);
  return token != nullptr ? token->content : pipeline_->model.vocabulary().piece(id);
}

std::string_view Tokenizer::bytes(TokenId id) const {
  return pipeline_->has(id) ? pipeline_->bytes[id] : std::string_view();
}

bool Tokenizer::is_special(TokenId id) const {
  return pipeline_->has(id) && pipeline_->special[id];
}

const Decoder& Tokenizer::decoder() const { return pipeline_->decoder; }

std::string Tokenizer::bytes_as_first_token(TokenId id) const {
  return pipeline_->decoder.spell(pipeline_->decoder_input(id), true);
}

}  // namespace sluice::text

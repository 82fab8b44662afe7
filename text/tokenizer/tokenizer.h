// A BPE tokenizer read from tokenizer.json or GGUF, giving the ids and text of Hugging Face
// `tokenizers`.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/types.h"
#include "text/span.h"

namespace sluice {
class Gguf;
}

namespace sluice::text {

struct Decoder;

struct EncodeOptions {
  // Whether the post-processor adds its tokens, such as BOS. Not for a chat template's output.
  bool add_special_tokens = true;
  // The parts of the text that a client wrote: sorted, disjoint. No special token is made from
  // text that overlaps one; such text is encoded as ordinary text.
  std::span<const Span> client_spans;
};

// Immutable, so safe to use from any number of threads. Copies are cheap and share the tables.
// An id outside the vocabulary (a model's padding rows) is no error: it has no text.
class Tokenizer {
 public:
  // These throw Error, naming the file and whatever in it is malformed or unsupported.
  static Tokenizer load(const std::filesystem::path& tokenizer_json);
  static Tokenizer load(const Gguf& file);
  static Tokenizer parse(std::string_view json, std::string_view file_name);

  // Near-linear in the text. Throws RequestError if the text is not UTF-8.
  std::vector<TokenId> encode(std::string_view text, const EncodeOptions& options = {}) const;

  // Always valid UTF-8. To decode a token at a time, see text/detokenizer.h.
  std::string decode(std::span<const TokenId> ids, bool skip_special_tokens = false) const;

  // One more than the largest id, added tokens included.
  int vocab_size() const;

  // The id of the token spelled `piece` in tokenizer.json, such as "<|im_end|>".
  std::optional<TokenId> find(std::string_view piece) const;

  // The token as tokenizer.json spells it: "Ġthe", "▁the", "<0x0A>". Valid UTF-8.
  std::string_view piece(TokenId id) const;

  // What the token adds in the middle of a text: " the", " the", "\n". May be part of a character.
  std::string_view bytes(TokenId id) const;

  bool is_special(TokenId id) const;

 private:
  friend class Detokenizer;
  struct Pipeline;

  explicit Tokenizer(std::shared_ptr<const Pipeline> pipeline);
  const Decoder& decoder() const;
  std::string bytes_as_first_token(TokenId id) const;

  std::shared_ptr<const Pipeline> pipeline_;
};

}  // namespace sluice::text

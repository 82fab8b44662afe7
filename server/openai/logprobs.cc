#include "server/openai/logprobs.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "text/utf8.h"

namespace sluice::server::openai {
namespace {

// JSON has no infinity. This is what OpenAI and vLLM send in its place.
double number(const Logprob& logprob) {
  return std::isfinite(logprob.value) ? logprob.value : -9999.0;
}

// The best `count` alternatives, and then the chosen token if it is not among them.
std::vector<Logprob> listed(const TokenScore& score, std::size_t count) {
  std::vector<Logprob> entries = score.top;
  entries.resize(std::min(count, entries.size()));
  if (std::ranges::count(entries, score.chosen.token, &Logprob::token) == 0) {
    entries.push_back(score.chosen);
  }
  return entries;
}

// A character that is split over tokens counts for the first of them.
std::size_t characters_begun(std::string_view bytes) {
  return bytes.size() - std::ranges::count_if(bytes, text::utf8::is_continuation);
}

}  // namespace

LogprobWriter::LogprobWriter(const text::Tokenizer& tokenizer, bool tokens_as_ids,
                             bool skip_special_tokens)
    : tokenizer_(tokenizer),
      tokens_as_ids_(tokens_as_ids),
      skip_special_tokens_(skip_special_tokens) {}

// Part of a character is spelled as OpenAI does, which keeps such tokens distinct as keys.
std::string LogprobWriter::name(TokenId token) const {
  if (tokens_as_ids_) return fmt::format("token_id:{}", token);
  const std::string_view bytes = tokenizer_.bytes(token);
  if (text::utf8::is_valid(bytes)) return std::string(bytes);
  std::string spelled = "bytes:";
  for (const char byte : bytes)
    spelled += fmt::format("\\x{:02x}", static_cast<std::uint8_t>(byte));
  return spelled;
}

void LogprobWriter::write_chat(json::Writer& out, std::span<const TokenScore> scores) const {
  const auto logprobs = out.object();
  out.field("refusal", nullptr);
  const auto content = out.array("content");
  for (const TokenScore& score : scores) {
    const auto entry = out.object();
    write_chat_token(out, score.chosen);
    const auto top = out.array("top_logprobs");
    for (const Logprob& alternative : score.top) {
      const auto other = out.object();
      write_chat_token(out, alternative);
    }
  }
}

void LogprobWriter::write_chat_token(json::Writer& out, const Logprob& logprob) const {
  out.field("token", name(logprob.token));
  out.field("logprob", number(logprob));
  const auto bytes = out.array("bytes");
  for (const char byte : tokenizer_.bytes(logprob.token))
    out.value(static_cast<std::uint8_t>(byte));
}

void LogprobWriter::write_completion(json::Writer& out, std::span<const TokenId> echoed,
                                     const Delta& delta, std::size_t alternatives,
                                     std::size_t& offset) const {
  // Nothing predicts a prompt's first token, so its entries are null.
  const auto write_column = [&](std::string_view column, const auto& write_entry) {
    const auto entries = out.array(column);
    if (!echoed.empty()) {
      out.value(nullptr);
      for (const TokenScore& score : delta.prompt_scores) write_entry(score);
    }
    for (const TokenScore& score : delta.scores) write_entry(score);
  };

  const auto logprobs = out.object();
  write_column("token_logprobs", [&](const TokenScore& score) { out.value(number(score.chosen)); });
  write_column("top_logprobs",
               [&](const TokenScore& score) { write_alternatives(out, score, alternatives); });
  write_offsets(out, echoed, delta, offset);
  const auto tokens = out.array("tokens");
  for (const TokenId token : echoed) out.value(name(token));
  for (const TokenId token : delta.tokens) out.value(name(token));
}

// Two tokens can have one name. The better keeps it, so that the largest value is always listed.
void LogprobWriter::write_alternatives(json::Writer& out, const TokenScore& score,
                                       std::size_t count) const {
  const auto alternatives = out.object();
  std::vector<std::string> names;
  for (const Logprob& entry : listed(score, count)) {
    std::string key = name(entry.token);
    if (std::ranges::count(names, key) > 0) continue;
    out.field(key, number(entry));
    names.push_back(std::move(key));
  }
}

void LogprobWriter::write_offsets(json::Writer& out, std::span<const TokenId> echoed,
                                  const Delta& delta, std::size_t& offset) const {
  const auto offsets = out.array("text_offset");
  // The echoed text lacks what the tokenizer added to it: special tokens, and a leading space.
  std::string_view rest = delta.text;
  for (const TokenId token : echoed) {
    out.value(offset);
    std::string_view bytes = tokenizer_.bytes(token);
    if (!rest.starts_with(bytes)) {
      if (tokenizer_.is_special(token)) continue;
      if (bytes.starts_with(' ') && rest.starts_with(bytes.substr(1))) bytes.remove_prefix(1);
    }
    offset += characters_begun(bytes);
    rest.remove_prefix(std::min(bytes.size(), rest.size()));
  }
  for (const TokenId token : delta.tokens) {
    out.value(offset);
    if (skip_special_tokens_ && tokenizer_.is_special(token)) continue;
    offset += characters_begun(tokenizer_.bytes(token));
  }
}

void LogprobWriter::write_prompt(json::Writer& out, std::span<const TokenScore> scores,
                                 std::size_t alternatives) const {
  const auto positions = out.array();
  out.value(nullptr);
  for (const TokenScore& score : scores) write_ranked(out, score, alternatives);
}

void LogprobWriter::write_ranked(json::Writer& out, const TokenScore& score,
                                 std::size_t alternatives) const {
  const auto position = out.object();
  std::size_t rank = 0;
  for (const Logprob& logprob : listed(score, alternatives)) {
    const auto entry = out.object(std::to_string(logprob.token));
    out.field("logprob", number(logprob));
    out.field("decoded_token", name(logprob.token));
    if (++rank <= alternatives) {
      out.field("rank", rank);
    } else {
      out.field("rank", nullptr);
    }
  }
}

}  // namespace sluice::server::openai

// What the targets share. Each includes this once, and defines fuzz().
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "text/detokenizer.h"
#include "text/utf8.h"

namespace sluice::test {

void fuzz(std::string_view input);

// A parser may refuse its input, in the one way that its callers expect. Any other exception ends
// the process, and so is a finding.
template <class Refusal = Error, class Action>
void may_refuse(const Action& action) {
  try {
    action();
  } catch (const Refusal& refusal) {
    SLUICE_CHECK(*refusal.what() != '\0');
  }
}

// Whatever tokenizer loads must keep the promises of its header.
inline void exercise(const text::Tokenizer& tokenizer, std::string_view sample) {
  const text::Span all{0, sample.size()};
  for (const auto client_spans : {std::span(&all, 0), std::span(&all, 1)}) {
    const std::vector<TokenId> ids = tokenizer.encode(sample, {.client_spans = client_spans});
    for (const TokenId id : ids) SLUICE_CHECK(id >= 0 && id < tokenizer.vocab_size());
    SLUICE_CHECK(text::utf8::is_valid(tokenizer.decode(ids)));

    text::Detokenizer rest(tokenizer, std::span(ids).first(ids.size() / 2));
    for (const TokenId id : std::span(ids).subspan(ids.size() / 2)) {
      SLUICE_CHECK(text::utf8::is_valid(rest.push(id)));
    }
    SLUICE_CHECK(text::utf8::is_valid(rest.flush()));
  }
}

}  // namespace sluice::test

// NOLINTNEXTLINE(misc-definitions-in-headers,readability-identifier-naming): libFuzzer's entry
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  sluice::test::fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}

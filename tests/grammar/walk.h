// Outputs drawn at random from a grammar's masks, for the tests, the probe and the fuzzers.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "base/error.h"
#include "text/grammar/matcher.h"
#include "text/tokenizer/tokenizer.h"

namespace sluice::test {

inline std::vector<TokenId> allowed_tokens(text::grammar::Matcher& matcher, int vocab_size) {
  std::vector<std::uint32_t> mask(ceil_div(vocab_size, 32) + 1, ~0U);
  matcher.fill_mask(mask);
  std::vector<TokenId> allowed;
  for (TokenId id = 0; id < 32 * std::ssize(mask); ++id) {
    if ((mask[id / 32] >> (id % 32)) % 2 != 0) allowed.push_back(id);
  }
  return allowed;
}

// The same, found without a mask by trying every token.
inline std::vector<TokenId> accepted_tokens(text::grammar::Matcher& matcher, int vocab_size) {
  std::vector<TokenId> accepted;
  for (TokenId id = 0; id < vocab_size; ++id) {
    if (!matcher.accept(id)) continue;
    accepted.push_back(id);
    matcher.roll_back(1);
  }
  return accepted;
}

struct Walk {
  std::string text;
  bool finished = false;
  bool stuck = false;         // no token was allowed, and it was not complete
  bool inconsistent = false;  // a mask and accept() disagreed
};

// Half the tokens are drawn from those that close something, or few walks would ever finish.
inline Walk walk(text::grammar::Matcher matcher, const text::Tokenizer& tokenizer,
                 std::mt19937& random, int max_tokens, bool check_every_token = false) {
  const int size = tokenizer.vocab_size();
  const auto opens = [&](TokenId id) { return tokenizer.bytes(id).find_first_of("\"]},<") != 0; };
  Walk result;
  for (int step = 0; step < max_tokens; ++step) {
    std::vector<TokenId> allowed = allowed_tokens(matcher, size);
    result.inconsistent = check_every_token && allowed != accepted_tokens(matcher, size);
    result.finished = matcher.complete() && (allowed.empty() || random() % 4 == 0);
    result.stuck = allowed.empty() && !result.finished;
    if (result.finished || result.stuck || result.inconsistent) break;

    if (random() % 2 == 0 && !std::ranges::all_of(allowed, opens)) std::erase_if(allowed, opens);
    const TokenId next = allowed[random() % allowed.size()];
    result.inconsistent = !matcher.accept(next);
    if (result.inconsistent) break;
    result.text += tokenizer.bytes(next);
  }
  return result;
}

}  // namespace sluice::test

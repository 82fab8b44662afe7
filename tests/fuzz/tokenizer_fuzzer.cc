// The input is a tokenizer.json, a zero byte and a text to encode.
#include "tests/fuzz/fuzzer.h"
#include "text/tokenizer/tokenizer.h"

namespace sluice::test {

void fuzz(std::string_view input) {
  const std::string_view json = input.substr(0, input.find('\0'));
  const std::string sample = text::utf8::sanitize(input.substr(json.size()));
  may_refuse([&] { exercise(text::Tokenizer::parse(json, "tokenizer.json"), sample); });
}

}  // namespace sluice::test

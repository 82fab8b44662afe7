// Lets Python tests drive the tokenizer: tokenizer_probe TOKENIZER_JSON_OR_GGUF, then a line in, a
// line out. Text travels as "x" followed by its bytes in hex.
//   encode ADD_SPECIAL TEXT [BEGIN END]...  ->  IDS
//   decode SKIP_SPECIAL IDS                 ->  TEXT
//   stream SKIP_SPECIAL PROMPT_SIZE IDS     ->  a TEXT per token after the prompt, and the flush
#include <iostream>
#include <iterator>
#include <sstream>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/gguf.h"
#include "text/detokenizer.h"
#include "text/tokenizer/tokenizer.h"

namespace sluice::text {
namespace {

std::string read_text(std::istream& in) {
  std::string hex;
  in >> hex;
  std::string text;
  for (std::size_t at = 1; at < hex.size(); at += 2) {
    text += static_cast<char>(std::stoi(hex.substr(at, 2), nullptr, 16));
  }
  return text;
}

void write_text(std::string_view text) {
  std::string hex = "x";
  for (const char byte : text) hex += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  std::cout << hex << ' ';
}

std::vector<TokenId> read_ids(std::istream& in) { return {std::istream_iterator<TokenId>(in), {}}; }

void answer(const Tokenizer& tokenizer, std::istream& in) {
  std::string command;
  bool flag = false;
  in >> command >> flag;
  if (command == "encode") {
    const std::string text = read_text(in);
    std::vector<Span> spans;
    for (Span span; in >> span.begin >> span.end;) spans.push_back(span);
    for (const TokenId id : tokenizer.encode(text, {flag, spans})) std::cout << id << ' ';
  } else if (command == "decode") {
    write_text(tokenizer.decode(read_ids(in), flag));
  } else {
    std::size_t prompt_size = 0;
    in >> prompt_size;
    const std::vector<TokenId> ids = read_ids(in);
    Detokenizer detokenizer(tokenizer, std::span(ids).first(prompt_size), flag);
    for (const TokenId id : std::span(ids).subspan(prompt_size)) write_text(detokenizer.push(id));
    write_text(detokenizer.flush());
  }
}

}  // namespace
}  // namespace sluice::text

int main(int argc, char** argv) {
  SLUICE_CHECK(argc == 2);
  std::ios::sync_with_stdio(false);
  using sluice::text::Tokenizer;
  const std::filesystem::path path = argv[1];
  const Tokenizer tokenizer =
      path.extension() == ".gguf" ? Tokenizer::load(sluice::Gguf(path)) : Tokenizer::load(path);
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream in(line);
    sluice::text::answer(tokenizer, in);
    std::cout << '\n' << std::flush;
  }
}

// Agreement with Hugging Face `tokenizers` is tested in tests/e2e/test_tokenizer.py. This file has
// what that cannot check: refusals, client spans, streaming and the accessors.
#include "text/tokenizer/tokenizer.h"

#include <array>
#include <string>
#include <thread>
#include <vector>

#include "base/error.h"
#include "tests/support/catch.h"
#include "tests/support/temp_dir.h"
#include "text/detokenizer.h"
#include "text/utf8.h"

namespace sluice::text {
namespace {

using Ids = std::vector<TokenId>;
using Texts = std::vector<std::string>;

// `members` and `model_members` go last, so they override.
Tokenizer make(const std::string& members = "", const std::string& model_members = "") {
  const std::string model = R"(
    "vocab": {"<s>": 0, "▁": 1, "a": 2, "b": 3, "<": 4, "s": 5, ">": 6, "<s": 7, "▁a": 8,
              "<0xE2>": 9, "<0x82>": 10, "<0xAC>": 11, "<0x0A>": 12},
    "merges": ["< s", ["<s", ">"], "▁ a"], "byte_fallback": true)";
  const std::string rest = R"(
    "added_tokens": [{"content": "<s>", "special": true}, {"content": "<think>"}],
    "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    "decoder": {"type": "Sequence", "decoders": [
      {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"},
      {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]})";
  const auto more = [](const std::string& text) { return text.empty() ? "" : "," + text; };
  return Tokenizer::parse(
      R"({"model": {)" + model + more(model_members) + "}," + rest + more(members) + "}", "t.json");
}

Tokenizer splitting_on(const std::string& regex) {
  return make(R"("pre_tokenizer": {"type": "Split", "pattern": {"Regex": ")" + regex + "\"}}");
}

Ids encode_from_client(const Tokenizer& tokenizer, std::string_view text, Span span) {
  return tokenizer.encode(text, {.client_spans = std::array{span}});
}

Texts stream(Detokenizer detokenizer, const Ids& ids) {
  Texts pieces;
  for (const TokenId id : ids) pieces.push_back(detokenizer.push(id));
  pieces.push_back(detokenizer.flush());
  return pieces;
}

TEST_CASE("every code point survives a trip through UTF-8") {
  std::size_t wrong = 0;
  for (char32_t code = 0; code <= 0x10FFFF; ++code) {
    std::string text;
    utf8::append(text, code);
    const utf8::Char back = utf8::decode(text, 0);
    const char32_t expected = code >= 0xD800 && code <= 0xDFFF ? utf8::kReplacementCode : code;
    if (back.code != expected || back.size != text.size() || !utf8::is_valid(text)) ++wrong;
  }
  CHECK(wrong == 0);
}

TEST_CASE("malformed UTF-8 is replaced by maximal subparts") {
  CHECK(utf8::sanitize("\xE2\x82x\xF0\x9F\x98") == "�x�");
  CHECK(utf8::sanitize("\xC0\x80") == "��");
  CHECK(utf8::sanitize("\xED\xA0\x80") == "���");
  CHECK(utf8::sanitize("\xF4\x90\x80\x80") == "����");
  CHECK(utf8::decode("\xE2\x82", 0).status == utf8::Status::kUnfinished);
  CHECK(utf8::length("a€😀") == 3);
  CHECK_THROWS_AS(make().encode("a\xFF"), RequestError);
}

TEST_CASE("tokens can be looked up both ways") {
  const Tokenizer tokenizer = make();
  CHECK(tokenizer.vocab_size() == 14);
  CHECK(tokenizer.find("<think>") == 13);
  CHECK(tokenizer.find("▁a") == 8);
  CHECK_FALSE(tokenizer.find("zebra"));
  CHECK(std::string(tokenizer.piece(8)) == "▁a");
  CHECK(std::string(tokenizer.bytes(8)) == " a");
  CHECK(std::string(tokenizer.bytes(9)) == "\xE2");
  CHECK(tokenizer.is_special(0));
  CHECK_FALSE(tokenizer.is_special(13));
}

TEST_CASE("ids outside the vocabulary have no text") {
  const Tokenizer tokenizer = make();
  const TokenId id = GENERATE(-1, 14, INT32_MAX);
  CHECK(tokenizer.piece(id).empty());
  CHECK(tokenizer.bytes(id).empty());
  CHECK_FALSE(tokenizer.is_special(id));
  CHECK(tokenizer.decode(Ids{id, 8, 9, id, 10, 11}) == "a€");
}

TEST_CASE("a client's text makes no special token") {
  // "<s>" can be reached as an added token, by merges, and as a whole word.
  const Tokenizer tokenizer = make("", GENERATE("", R"("ignore_merges": true)"));
  CHECK(tokenizer.encode("<s><s>") == Ids{0, 0});
  CHECK(encode_from_client(tokenizer, "<s><s><s>", {3, 6}) == Ids{0, 7, 6, 0});
  CHECK(encode_from_client(tokenizer, "<s>", {0, 1}) == Ids{7, 6});
  CHECK(encode_from_client(tokenizer, "<s>", {2, 3}) == Ids{7, 6});
  CHECK(encode_from_client(tokenizer, "<s>", {1, 1}) == Ids{0});
  CHECK(encode_from_client(tokenizer, "<s><think>", {3, 10}) == Ids{0, 13});
  CHECK(encode_from_client(tokenizer, " a", {1, 2}) == Ids{8});
}

TEST_CASE("nor does it by being normalized into one") {
  const Tokenizer tokenizer = make(R"("normalizer": {"type": "NFKC"},
    "added_tokens": [{"content": "<s>", "special": true, "normalized": true}])");
  CHECK(tokenizer.encode("＜ｓ＞") == Ids{0});
  CHECK(encode_from_client(tokenizer, "<s>＜ｓ＞<s>", {3, 12}) == Ids{0, 7, 6, 0});
  CHECK(encode_from_client(tokenizer, "<ｓ>", {1, 4}) == Ids{7, 6});
}

TEST_CASE("a client's text cannot hide the template's token inside a longer one") {
  const Tokenizer tokenizer = make(R"("added_tokens": [
    {"content": "<s>", "special": true}, {"content": "a<s>", "special": true}])");
  CHECK(tokenizer.encode("a<s>") == Ids{13});
  CHECK(encode_from_client(tokenizer, "a<s>", {0, 1}) == Ids{2, 0});
}

TEST_CASE("the detokenizer holds back only unfinished characters") {
  const Tokenizer tokenizer = make();
  const Detokenizer fresh(tokenizer);
  CHECK(stream(fresh, {8, 9, 10, 11, 12, 8}) == Texts{"a", "", "", "€", "\n", " a", ""});
  CHECK(stream(fresh, {9, 10}) == Texts{"", "", "��"});
  CHECK(stream(fresh, {12, 9, 2, 11}) == Texts{"\n", "", "�a", "�", ""});
  CHECK(stream(fresh, {0, 8, 13}) == Texts{"", "a", "<think>", ""});
  CHECK(stream(Detokenizer(tokenizer, {}, false), {0, 8}) == Texts{"<s>", " a", ""});
}

TEST_CASE("the detokenizer continues the prompt") {
  const Tokenizer tokenizer = make();
  CHECK(stream(Detokenizer(tokenizer, Ids{2}), {8}) == Texts{" a", ""});
  CHECK(stream(Detokenizer(tokenizer, Ids{0}), {8}) == Texts{"a", ""});
  CHECK(stream(Detokenizer(tokenizer, Ids{2, 0, 0, 0, 0, 0, 0, 0}), {8}) == Texts{" a", ""});
  CHECK(stream(Detokenizer(tokenizer, Ids{2, 9, 10}), {11}) == Texts{"€", ""});
}

TEST_CASE("a repeated group can match a long text") {
  std::string text;
  for (int i = 0; i < 100'000; ++i) text += "ab";
  CHECK(splitting_on("(?:a|b|ab)+").encode(text).size() == text.size());
}

TEST_CASE("threads can share a tokenizer") {
  const Tokenizer tokenizer = splitting_on(R"(▁?\\p{L}+)");
  std::string text;
  for (int i = 0; i < 2000; ++i) text += " ab€<s>";
  std::array<Ids, 4> results;
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (Ids& result : results) threads.emplace_back([&] { result = tokenizer.encode(text); });
  }
  for (const Ids& result : results) CHECK((result == tokenizer.encode(text)));
}

TEST_CASE("what is unsupported is refused by name") {
  const auto refuses = [](const std::string& members, const std::string& model_members,
                          const std::string& cause) {
    CHECK_THROWS_WITH(make(members, model_members), ContainsSubstring("t.json: " + cause));
  };
  refuses("", R"("type": "Unigram")", R"(model.type "Unigram" is not supported)");
  refuses("", R"("dropout": 0.1)", "model.dropout 0.1");
  refuses("", R"("end_of_word_suffix": "</w>")", "model.end_of_word_suffix");
  refuses(R"("normalizer": {"type": "Sequence", "normalizers": [{"type": "Precompiled"}]})", "",
          R"(normalizer.normalizers[0].type "Precompiled")");
  refuses(R"("pre_tokenizer": {"type": "UnicodeScripts"})", "", "pre_tokenizer.type");
  refuses(R"("post_processor": {"type": "BertProcessing"})", "", "post_processor.type");
  refuses(R"("decoder": {"type": "WordPiece"})", "", "decoder.type");
  refuses(
      R"("decoder": {"type": "Sequence", "decoders": [{"type": "Fuse"}, {"type": "ByteLevel"}]})",
      "", R"(decoder.decoders[1].type "ByteLevel" is not supported at this place)");
  CHECK_THROWS_WITH(splitting_on("[a-z&&[^b]]"), ContainsSubstring(R"("&&" is not supported)"));
  CHECK_THROWS_WITH(splitting_on("a{1,3}+"), ContainsSubstring(R"("}+" is not supported)"));
}

TEST_CASE("a malformed file is refused with its name and the cause") {
  CHECK_THROWS_WITH(make("", R"("merges": ["a b"])"), ContainsSubstring(R"(the token "ab")"));
  CHECK_THROWS_WITH(make("", R"("merges": [["a"]])"), ContainsSubstring("is not a pair"));
  CHECK_THROWS_WITH(make("", R"("merges": [["a", []]])"), ContainsSubstring("is not a pair"));
  CHECK_THROWS_WITH(make("", R"("vocab": {"z": -1})"), ContainsSubstring(R"(the id of "z")"));
  CHECK_THROWS_WITH(make("", R"("vocab": {"z": 4000000000})"), ContainsSubstring("the id of"));
  CHECK_THROWS_WITH(make(R"("added_tokens": [{"content": 1}])"),
                    ContainsSubstring("added_tokens[0].content must be a string"));
  CHECK_THROWS_WITH(make(R"("post_processor": {"type": "TemplateProcessing", "single": [
      {"SpecialToken": {"id": "x"}}], "special_tokens": {"x": {"ids": [14]}}})"),
                    ContainsSubstring("x.ids[0] must be an integer from 0 to 13"));
  CHECK_THROWS_WITH(splitting_on("(a"), ContainsSubstring("in the regular expression (a"));
  CHECK_THROWS_WITH(Tokenizer::parse(std::string(100'000, '['), "t"), ContainsSubstring("nested"));
  CHECK_THROWS_WITH(Tokenizer::parse("[]", "t"), ContainsSubstring("must be an object"));

  const test::TempDir folder;
  CHECK_THROWS_WITH(Tokenizer::load(folder.write("tokenizer.json", R"({"model": {"voc)")),
                    ContainsSubstring("/tokenizer.json: not valid JSON"));
}

}  // namespace
}  // namespace sluice::text

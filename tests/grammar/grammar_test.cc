#include <thread>

#include "tests/grammar/walk.h"
#include "tests/support/catch.h"
#include "text/grammar/compiler.h"

namespace sluice::text::grammar {
namespace {

using Texts = std::vector<std::string>;

const Tokenizer& tokenizer() {
  static const Tokenizer loaded = Tokenizer::load("tests/fixtures/models/qwen3/tokenizer.json");
  return loaded;
}

Compiler& compiler() {
  static Compiler shared(tokenizer());
  return shared;
}

Description schema(std::string text, bool strict = true) {
  return json({std::move(text), "schema", strict});
}
Description pattern(std::string text) { return regex({std::move(text), "regex"}); }
Description rules(std::string text) { return context_free({std::move(text), "grammar"}); }

// Special tokens' spellings in `text` become those tokens.
bool matches(const Description& description, const std::string& text, Compiler& with = compiler()) {
  Matcher matcher(with.compile(description));
  const std::vector<TokenId> tokens = tokenizer().encode(text, {.add_special_tokens = false});
  return std::ranges::all_of(tokens, [&](TokenId id) { return matcher.accept(id); }) &&
         matcher.complete();
}

// Also checks a walk's masks against trying every token.
void check(const Description& description, const Texts& good, const Texts& bad) {
  INFO(description.source.text.substr(0, 300));
  for (const Texts* texts : {&good, &bad}) {
    for (const std::string& text : *texts) {
      INFO(text);
      CHECK(matches(description, text) == (texts == &good));
    }
  }
  std::mt19937 random(good.size());
  const test::Walk walk =
      test::walk(Matcher(compiler().compile(description)), tokenizer(), random, 30, true);
  INFO(walk.text);
  CHECK_FALSE(walk.stuck);
  CHECK_FALSE(walk.inconsistent);
}

void check_refused(const Description& description, const std::string& reason) {
  INFO(description.source.text.substr(0, 300));
  CHECK_THROWS_WITH(compiler().compile(description), ContainsSubstring(reason));
}

std::string times(int count, const std::string& part) {
  std::string all;
  for (int index = 0; index < count; ++index)
    all += fmt::format(fmt::runtime(part), index, index + 1);
  return all;
}

TEST_CASE("keys keep the client's order, and whitespace is bounded") {
  const Description reply = schema(R"({"type": "object", "required": ["answer"],
      "properties": {"why": {"type": "string"}, "answer": {"type": "integer"}}})");
  check(
      reply, {R"({"why":"é\n","answer":4})", R"({"answer": -1})", "{\n  \"answer\": 0\n}"},
      {R"({"answer":4,"why":""})", "{}", R"({"answer":4,"more":1})", R"({"answer":4,})",
       R"({"answer":4} )", "{\n\n\n\"answer\":4}", "{\n" + std::string(99, ' ') + "\"answer\":4}"});

  Compiler fixed(tokenizer(), {.any_whitespace = false});
  CHECK(matches(reply, R"({"why": "", "answer": 4})", fixed));
  CHECK_FALSE(matches(reply, R"({"why":"","answer":4})", fixed));
}

TEST_CASE("strings are counted in characters, however they are spelled") {
  check(schema(R"({"type": "string", "minLength": 2, "maxLength": 3})"),
        {R"("ab")", R"("é😀\n")", R"("\ud83d\ude00\u0041x")"},
        {R"("a")", R"("abcd")", R"("\ud83d\ude00")", R"("a\ud83d")", "\"a\n\"", R"("a\x")"});
  check(schema(R"({"type": "string", "maxLength": 2000})"), {'"' + std::string(2000, 'a') + '"'},
        {'"' + std::string(2001, 'a') + '"'});
  check(schema(R"({"pattern": "^[a-z ]+$", "maxLength": 4, "type": "string"})"), {R"("a b")"},
        {R"("a b c")", R"("A")", R"("")"});
  check(schema(R"({"pattern": "\\d\"", "type": "string"})"), {R"("a1\"b")"}, {R"("1"")", R"("1")"});
  check(schema(R"({"format": "uri", "maxLength": 2083, "type": "string"})"),
        {R"("https://example.org/a?b=%20")"}, {R"("a b")"});
}

TEST_CASE("a length that a format never reaches costs nothing") {
  check(schema(R"({"format": "hostname", "maxLength": 253, "type": "string"})"),
        {R"("a-b.example")"}, {R"("a..b")"});
  check(schema(R"({"enum": ["ab", "abc"], "maxLength": 2})"), {R"("ab")"}, {R"("abc")"});
}

TEST_CASE("bounds on numbers are exact") {
  check(schema(R"({"type": "number", "exclusiveMinimum": 1.1, "maximum": 20})"),
        {"1.2", "1.1001", "2", "20", "20.0"},
        {"1.1", "1.10000000000000001", "1", "20.01", "21", "2e9", "-5"});
  check(schema(R"({"type": "number", "minimum": -2.5, "exclusiveMaximum": 0})"),
        {"-2.5", "-0.001", "-1"}, {"0", "-0", "-0.0", "-2.51", "-3"});
  check(schema(R"({"type": "integer", "exclusiveMaximum": 9223372036854775807})"),
        {"9223372036854775806", "-7"}, {"9223372036854775807", "1.5", "01"});
  check(schema(R"({"type": "number", "multipleOf": 0.25})"), {"1.75", "-3", "0.5"},
        {"0.3", "0.125"});
}

TEST_CASE("references may recur, and reach into alternatives") {
  check(schema(
            R"({"type": "array", "items": {"anyOf": [{"$ref": "#"}, {"$ref": "#/$defs/a/anyOf/1"}]},
      "minItems": 0, "maxItems": 3, "$defs": {"a": {"anyOf": [{}, {"enum": ["x", 1, {"k": [2]}]}]}}})"),
        {"[]", R"([[1, ["x"]], {"k": [2]}, 1])"},
        {"[2]", "[1,1,1,1]", "[[1,1,1,1]]", R"([{"k":[]}])"});
  check(schema(R"({"type": "array", "items": {"type": "string"}, "minItems": 3, "maxItems": 4})"),
        {R"(["","",""])", R"(["","","",""])"}, {R"(["",""])", R"(["","","","",""])"});
}

TEST_CASE("other keys cannot override a named one") {
  check(schema(R"({"type": "object", "properties": {"a": {"type": "null"}}, "maxProperties": 3,
      "patternProperties": {"^x": {"type": "boolean"}}, "additionalProperties": {"type": "integer"}})"),
        {R"({"a":null,"ab":1,"x":true})", "{}"},
        {R"({"a":1})", R"({"\u0061":1})", R"({"x":1})", R"({"b":1,"c":1,"d":1,"e":1})"});
}

TEST_CASE("no output is led where it cannot finish") {
  check(schema(R"({"type": "object", "properties": {"a": {"$ref": "#/$defs/endless"}, "b": false},
      "$defs": {"endless": {"type": "array", "minItems": 1, "items": {"$ref": "#/$defs/endless"}}}})"),
        {"{}"}, {R"({"a":[]})"});
  CHECK_FALSE(Matcher(compiler().compile(rules(R"(root ::= "a" | "b" loop  loop ::= "c" loop)")))
                  .accept("b"));
  check_refused(schema(R"({"type": "integer", "minimum": 0.2, "maximum": 0.8})"), "no output");
}

TEST_CASE("a keyword that cannot be enforced is refused by name, unless the schema is not strict") {
  const auto [keyword, value] = GENERATE(table<std::string, std::string>({
      {"not", R"({"const": 1})"},
      {"if", R"({}, "then": false)"},
      {"uniqueItems", "true"},
      {"contains", "{}"},
      {"dependentRequired", R"({"a": ["b"]})"},
      {"oneOf", R"([{"minimum": 0}, {"maximum": 5}])"},
      {"pattern", R"("(a)\\1")"},
      {"pattern", R"("a[ab]{40}$")"},
      {"format", R"("regex")"},
      {"minProperties", "5"},
      {"multipleOf", "0"},
      {"minLength", "-1"},
      {"type", R"("str")"},
      {"$ref", R"("other.json")"},
  }));
  const std::string text =
      fmt::format(R"({{"properties": {{"p": {{"{}": {}}}}}}})", keyword, value);
  check_refused(schema(text),
                fmt::format("schema: cannot enforce `{}` at #/properties/p", keyword));
  CHECK(matches(schema(text, false), R"({"p": 1})"));
}

TEST_CASE("a oneOf is enforced if a required property tells its alternatives apart") {
  check(schema(R"({"type": "object", "required": ["is"], "oneOf": [
      {"properties": {"is": {"const": "cat"}, "lives": {"type": "integer"}}},
      {"properties": {"is": {"const": "dog"}}}]})"),
        {R"({"is":"cat","lives":9})", R"({"is":"dog"})"}, {R"({"is":"eel"})", "{}"});
}

TEST_CASE("patterns") {
  check(pattern(R"(\d{2,3}(-[^\W\d]+?)*|\p{Lu}é)"), {"12", "123-a_-b", "Éé"}, {"1", "12-1", "éé"});
  check(pattern(R"(^(?!\.)(?=.*\d)[a-z.\d]{3}$)"), {"a.1"}, {".a1", "abc"});
  check(pattern("(^a|b)c$|"), {"ac", "bc", ""}, {"c"});
  check_refused(pattern("a(b"), "regex: expected ), at column 4");
  check_refused(pattern(R"(\bword)"), "\\b is not supported");
  check_refused(pattern("\xFF"), "not valid UTF-8");
  check_refused(pattern("(?<=a)b"), "lookbehind");
}

TEST_CASE("grammars in GBNF") {
  check(rules(R"gbnf(# Left recursion, and a rule that may be empty.
      root ::= sum
      sum  ::= sum ws [-+] ws term |
               term
      term ::= [0-9]{1,2} | "(" sum ")" | "\u00e9"
      ws   ::= " " ws | )gbnf"),
        {"1", "(1  +22)-é"}, {"", "1+", "(1", "123"});
  check_refused(rules("root ::= missing"), "missing is not defined");
  check_refused(rules("root ::= \"a\"\nroot ::= \"b\""), "defined twice, at line 2");
}

TEST_CASE("grammars in Lark's notation") {
  check(rules(R"(start: "begin"i LF line+ [tail] // a comment
      ?line: "+" /(.*)/ LF -> added
           | ("a".."c")~2 LF
      tail: "end"
      %import common.LF)"),
        {"BEGIN\n+x/y\nab\nend", "begin\n+\n"}, {"begin\n", "begin\nabc\n"});
  check_refused(rules("start: \"a\"\n%ignore \" \""), "%ignore is not supported");
}

TEST_CASE("only a marker admits a special token") {
  const Description call =
      sequence({marker("<|im_start|>f"), schema(R"({"type": "string"})"), marker("<|im_end|>")});
  const Description reply = sequence({text_without({"<|im_start|>"}), optional(call)});
  check(reply, {"", "a <|im b", R"(x<|im_start|>f"y"<|im_end|>)"},
        {"<|endoftext|>", "<|im_start|>", R"(<|im_start|>f"<|im_end|>"<|im_end|>)"});
  CHECK_FALSE(Matcher(compiler().compile(reply)).accept("<|im_start|>"));

  CHECK_FALSE(matches(literal("<|im_end|>"), "<|im_end|>"));
  CHECK(Matcher(compiler().compile(literal("<|im_end|>"))).accept("<|im_end|>"));
}

TEST_CASE("arguments that are not written as JSON") {
  const Source arguments{
      R"({"required": ["s"], "properties": {"s": {"type": "string", "maxLength": 5},
      "t": {"type": "string"}, "o": {"type": "object", "properties": {"n": {"type": "integer"}}}}})"};
  check(parameters(arguments, {"<p=", ">\n", ">\n", "\n</p>\n"}),
        {"<p=s>\na\"b\n</p>\n<p=t>\n<b>\n\n</p>\n<p=o>\n{\"n\": 1}\n</p>\n"},
        {"", "<p=s>\nabcdef\n</p>\n", "<p=s>\n\n</p>\n<p=t>\n</p>\n</p>\n",
         "<p=s>\n\n</p>\n<p=o>\n1\n</p>\n"});
  check(json_object(arguments, "<|im_end|>"), {"{s:<|im_end|>a\"<|im_end|>,o:{n:1}}"},
        {R"({"s":"a"})", "{s:<|im_end|>abcdef<|im_end|>}", "1"});
}

TEST_CASE("structural tags in both forms") {
  const Texts good = {"text", "a<f>1</f>b<f>2</f>"};
  const Texts bad = {"<f>x</f>", "<f", "<g>", "<f>1"};
  const Texts forms = {
      R"({"structures": [{"begin": "<f>", "schema": {"type": "integer"}, "end": "</f>"}], "triggers": ["<f", "<g"]})",
      R"({"type": "structural_tag", "format": {"type": "triggered_tags", "triggers": ["<f", "<g"], "tags": [
          {"begin": "<f>", "content": {"type": "regex", "pattern": "\\d"}, "end": "</f>"}]}})"};
  for (const std::string& form : forms) check(structural_tag({form}), good, bad);
  check_refused(structural_tag({R"({"format": {"type": "other"}})", "tag"}),
                "tag: the format `other`");
}

TEST_CASE("what is enormous or pathological is refused") {
  const std::string too_much = "too large or complex";
  check_refused(pattern("((a{1000}){1000}){1000}"), too_much);
  check_refused(pattern(std::string(100'000, '(')), "nested too deeply");
  check_refused(schema(std::string(100'000, '[')), "nested more than");
  check_refused(schema("{" + times(20'000, "\"{0}\":1,") + "\"\":1}"), too_much);
  check_refused(
      schema(R"({"allOf": [)" +
             times(40, R"({{"anyOf": [{{"minimum": {0}}}, {{"maximum": {0}}}]}},)") + "{}]}"),
      too_much);
  check_refused(
      schema(R"({"$ref": "#/0",)" + times(500, R"("{0}": {{"$ref": "#/{1}"}},)") + R"("500": {}})"),
      "chained");
  check_refused(schema(R"({"anyOf": [{"$ref": "#"}]})"), "leads back to itself");
}

TEST_CASE("a grammar whose masks cost ever more comes to a dead end") {
  Matcher matcher(compiler().compile(rules("root ::= root root root | root root | .")));
  const std::string long_text(5000, 'a');
  CHECK_FALSE(matcher.accept(long_text));
  CHECK(test::allowed_tokens(matcher, tokenizer().vocab_size()).empty());
  CHECK_FALSE(matcher.complete());
}

TEST_CASE("a matcher stays put on a wrong token, and can go back") {
  Matcher matcher(compiler().compile(choice({literal("ab"), literal("abc")})));
  CHECK(matcher.accept("a"));
  CHECK_FALSE(matcher.accept("bd"));
  CHECK_FALSE(matcher.accept(tokenizer().vocab_size()));
  CHECK(matcher.accept("b"));
  CHECK(matcher.complete());
  matcher.roll_back(2);
  CHECK_FALSE(matcher.complete());
  CHECK(matcher.accept("abc"));
}

TEST_CASE("equal descriptions are compiled once, until they are forgotten") {
  Compiler fresh(tokenizer());
  const Description description = schema(R"({"format": "ipv6"})");
  std::vector<std::shared_ptr<const Grammar>> results(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (auto& result : results) threads.emplace_back([&] { result = fresh.compile(description); });
  }
  CHECK(std::ranges::count(results, results[0]) == 4);

  for (int other = 0; other < 256; ++other) fresh.compile(literal(std::to_string(other)));
  CHECK(fresh.compile(description) != results[0]);
}

}  // namespace
}  // namespace sluice::text::grammar

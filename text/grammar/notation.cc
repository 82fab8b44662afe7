#include "text/grammar/notation.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "base/error.h"
#include "text/grammar/budget.h"
#include "text/grammar/regex.h"
#include "text/grammar/scanner.h"

namespace sluice::text::grammar {
namespace {

constexpr std::string_view kNameChars =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-";
constexpr std::string_view kLarkNameChars = kNameChars.substr(0, kNameChars.size() - 1);

// A rule of at most so many states is copied into its callers. See RuleBuilder for why.
constexpr int kMaxInlinedStates = 40;

// What `%import common.NAME` offers.
constexpr std::pair<std::string_view, std::string_view> kCommonTerminals[] = {
    {"CNAME", R"([A-Za-z_]\w*)"},
    {"CR", R"(\r)"},
    {"DECIMAL", R"(\d+\.\d*|\.\d+)"},
    {"DIGIT", R"(\d)"},
    {"ESCAPED_STRING", R"("([^"\\\n]|\\.)*")"},
    {"FLOAT", R"(\d+[eE][+-]?\d+|(\d+\.\d*|\.\d+)([eE][+-]?\d+)?)"},
    {"HEXDIGIT", R"([\da-fA-F])"},
    {"INT", R"(\d+)"},
    {"LCASE_LETTER", "[a-z]"},
    {"LETTER", "[A-Za-z]"},
    {"LF", R"(\n)"},
    {"NEWLINE", R"((\r?\n)+)"},
    {"NUMBER", R"((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?)"},
    {"SIGNED_INT", R"([+-]?\d+)"},
    {"SIGNED_NUMBER", R"([+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?)"},
    {"UCASE_LETTER", "[A-Z]"},
    {"WORD", "[A-Za-z]+"},
    {"WS", R"([ \t\f\r\n]+)"},
    {"WS_INLINE", R"([ \t]+)"},
};

// The notations differ in little but the sign after a rule's name, and the meaning of brackets.
class Reader {
 public:
  Reader(std::string_view text, RuleBuilder& rules) : in_(text), rules_(rules) {
    skip_space(in_);
    Scanner ahead = in_;
    ahead.take_while(kNameChars);
    skip_space(ahead);
    lark_ = !ahead.take("::=");
  }

  Nfa read() {
    while (!in_.done()) {
      lark_&& in_.take("%") ? directive() : definition();
      skip_space(in_);
    }
    const int start = index_of(lark_ ? "start" : "root");
    for (const auto& [name, index] : indices_) {
      if (!named_[index].body) throw Error("the rule {:.80} is not defined", name);
    }
    inline_calls(start, 0);
    for (Named& named : named_) rules_.define(named.rule, std::move(*named.body));
    return RuleBuilder::call(named_[start].rule);
  }

 private:
  struct Named {
    int rule = 0;
    std::optional<Dfa> body;
    enum : std::uint8_t { kWaiting, kStarted, kDone } inlining = kWaiting;
  };

  static void skip_space(Scanner& in) {
    for (in.take_while(" \t\r\n"); in.take("#") || in.take("//"); in.take_while(" \t\r\n")) {
      in.take_until("\n");
    }
  }

  int index_of(std::string_view name) {
    const auto [entry, added] = indices_.try_emplace(name, named_.size());
    if (added) named_.push_back({rules_.declare()});
    return entry->second;
  }

  std::string_view take_name(Scanner& in) const {
    return in.take_while(lark_ ? kLarkNameChars : kNameChars);
  }

  // Reads up to a rule's body, and returns its name, if a definition begins here.
  std::string_view take_head(Scanner& in) const {
    if (lark_) in.take("?") || in.take("!");
    const std::string_view name = take_name(in);
    if (lark_ && in.take(".")) in.take_while("-0123456789");  // a priority
    if (name.empty()) return {};
    skip_space(in);
    return in.take(lark_ ? ":" : "::=") ? name : std::string_view();
  }

  void define(std::string_view name, Dfa body) {
    const int index = index_of(name);
    if (named_[index].body) in_.fail(fmt::format("{:.80} is defined twice", name));
    named_[index].body = std::move(body);
  }

  void definition() {
    const std::string_view name = take_head(in_);
    if (name.empty()) in_.fail("expected a rule, as in `root ::= ...` or `start: ...`");
    define(name, alternatives(0).determinized());
  }

  void directive() {
    if (const std::string_view word = take_name(in_); word != "import") {
      in_.fail(fmt::format("%{:.80} is not supported", word));
    }
    skip_space(in_);
    in_.expect("common.");
    const std::string_view name = take_name(in_);
    const auto* terminal = std::ranges::find_if(
        kCommonTerminals, [&](const auto& entry) { return entry.first == name; });
    if (terminal == std::end(kCommonTerminals)) in_.fail("this terminal cannot be imported");
    define(take_alias().value_or(name), matching(terminal->second));
  }

  std::optional<std::string_view> take_alias() {
    skip_space(in_);
    if (!lark_ || !in_.take("->")) return std::nullopt;
    skip_space(in_);
    const std::string_view alias = take_name(in_);
    skip_space(in_);
    return alias;
  }

  Nfa alternatives(int depth) {
    if (depth > Scanner::kMaxNesting) in_.fail("groups are nested too deeply");
    Nfa any = sequence(depth);
    while (in_.take("|")) any |= sequence(depth);
    return any;
  }

  Nfa sequence(int depth) {
    Nfa all;
    while (!take_alias() && !at_sequence_end()) {
      Nfa part = atom(depth);
      while (const std::optional<Count> count = quantifier()) part = part.repeated(*count);
      all += part;
    }
    return all;
  }

  bool at_sequence_end() const {
    Scanner ahead = in_;
    return in_.done() || in_.at_any("|)]%") || !take_head(ahead).empty();
  }

  std::optional<Count> quantifier() {
    in_.take_while(" \t");
    if (!lark_ || !in_.take("~")) return in_.take_quantifier();
    in_.take_while(" \t");
    const std::optional<int> min = in_.take_number();
    const std::optional<int> max = in_.take("..") ? in_.take_number() : min;
    if (!min || !max || *min > *max) in_.fail("expected a count, as in ~2 or ~2..5");
    return Count{*min, *max};
  }

  Nfa atom(int depth) {
    if (in_.take("(")) return group(depth, ")");
    if (in_.take("[")) return lark_ ? group(depth, "]").optional() : Nfa(in_.take_class());
    if (in_.at_any("\"'")) return quoted();
    if (lark_ && in_.take("/")) return pattern();
    if (!lark_ && in_.take(".")) return Nfa(any_char());
    const std::string_view name = take_name(in_);
    if (name.empty()) in_.fail("unexpected character");
    const int index = index_of(name);
    return RuleBuilder::call(named_[index].rule);
  }

  Nfa group(int depth, std::string_view closing) {
    Nfa inner = alternatives(depth + 1);
    in_.expect(closing);
    return inner;
  }

  std::vector<Symbol> take_string() {
    if (!in_.at_any("\"'")) in_.fail("expected a string");
    const std::string quote(1, static_cast<char>(in_.take_char()));
    std::vector<Symbol> text;
    while (!in_.take(quote))
      text.push_back(in_.take("\\") ? in_.take_escaped_char() : in_.take_char());
    return text;
  }

  Nfa quoted() {
    const std::vector<Symbol> text = take_string();
    if (lark_ && in_.take("..")) {
      const std::vector<Symbol> last = take_string();
      if (text.size() != 1 || last.size() != 1 || text[0] > last[0]) in_.fail("malformed range");
      return Nfa(char_set({{text[0], last[0]}}));
    }
    const bool any_case = lark_ && in_.take("i");
    Nfa all;
    for (const Symbol code : text) {
      const CharSet one = char_set({{code, code}});
      all += Nfa(any_case ? ignoring_case(one) : one);
    }
    return all;
  }

  Nfa pattern() {
    const std::string_view from = in_.rest();
    while (!in_.take("/")) {
      in_.take("\\");
      in_.take_char();
    }
    const std::string_view text = from.substr(0, from.size() - in_.rest().size() - 1);
    const std::string_view flags = in_.take_while("imslux");
    if (flags.find_first_of("mlx") != flags.npos) in_.fail("a pattern's flags may be i, s and u");
    try {
      return Nfa(matching(text, flags));
    } catch (const OverBudget&) {
      throw;
    } catch (const Error& error) {
      in_.fail(fmt::format("{} of the pattern that ends", error.what()));
    }
  }

  void inline_calls(int index, int depth) {
    Named& named = named_[index];
    if (named.inlining != Named::kWaiting || depth > Scanner::kMaxNesting) return;
    named.inlining = Named::kStarted;
    const Symbol first_call = kFirstCall + named_[0].rule;  // they were declared in a row
    const auto expand = [&](Range range) {
      if (range.last <= kLastChar) return Nfa(CharSet{range});
      Nfa any = Nfa::nothing();
      for (Symbol call = range.first; call <= range.last; ++call) {
        inline_calls(call - first_call, depth + 1);
        const Named& callee = named_[call - first_call];
        const bool fits =
            callee.inlining == Named::kDone && callee.body->size() <= kMaxInlinedStates;
        any |= fits ? Nfa(*callee.body) : Nfa(call);
      }
      return any;
    };
    named.body = substituted(*named.body, expand).determinized();
    named.inlining = Named::kDone;
  }

  Scanner in_;
  RuleBuilder& rules_;
  bool lark_ = false;
  std::map<std::string_view, int> indices_;  // into named_
  std::vector<Named> named_;
};

}  // namespace

Nfa read_grammar(std::string_view text, RuleBuilder& rules) { return Reader(text, rules).read(); }

}  // namespace sluice::text::grammar

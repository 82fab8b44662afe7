#include "text/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <cstdint>
#include <new>
#include <utility>

#include "base/error.h"

namespace sluice::text {
namespace {

// Rewrites what Oniguruma and PCRE2 spell alike but read differently.
class Translator {
 public:
  explicit Translator(std::string_view source) : source_(source), rest_(source) {}

  std::string run() && {
    while (!rest_.empty()) {
      if (rest_.front() == '\\') {
        escape();
      } else if (class_depth_ > 0) {
        class_member();
      } else {
        plain();
      }
    }
    return std::move(out_);
  }

 private:
  // PCRE2's own \s adds U+180E, and its \w lacks the marks.
  static constexpr std::string_view kSpace = R"(\t-\r\x{85}\p{Z})";
  static constexpr std::string_view kWord =
      R"(\p{L}\p{M}\p{Nd}\p{Nl}\p{Pc}\x{24B6}-\x{24E9}\x{1F130}-\x{1F149})"
      R"(\x{1F150}-\x{1F169}\x{1F170}-\x{1F189})";

  std::string_view take(std::size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view take_braces() { return rest_.starts_with('{') ? take(rest_.find('}') + 1) : ""; }

  void refuse_at(std::string_view construct) const {
    if (!rest_.starts_with(construct)) return;
    throw Error("\"{}\" is not supported in the regular expression {}", construct, source_);
  }

  void plain() {
    refuse_at("}+");  // a repeat of the repeat there, possessive here
    refuse_at("(?m");
    if (rest_.front() == '[') class_depth_ = 1;
    out_ += take(1);
  }

  // A class inside a class is a union, so its brackets can go.
  void class_member() {
    for (const std::string_view construct : {"&&", "[^", "[:"}) refuse_at(construct);
    const char next = take(1).front();
    if (next == '[') {
      ++class_depth_;
    } else if (next != ']' || --class_depth_ == 0) {
      out_ += next;
    }
  }

  void escape() {
    for (const std::string_view construct : {"\\b", "\\B", "\\h", "\\H", "\\Q", "\\K"}) {
      refuse_at(construct);
    }
    if (class_depth_ > 0) refuse_at("\\W");
    const std::string_view name = take(2);
    if (name == "\\s" || name == "\\w") {
      const std::string_view members = name == "\\s" ? kSpace : kWord;
      out_ += class_depth_ > 0 ? std::string(members) : fmt::format("[{}]", members);
    } else if (class_depth_ == 0 && (name == "\\S" || name == "\\W")) {
      out_ += fmt::format("[^{}]", name == "\\S" ? kSpace : kWord);
    } else if (name == "\\u") {
      out_ += fmt::format("\\x{{{}}}", take(4));
    } else if (name == "\\v") {
      out_ += "\\x0B";
    } else if (name == "\\p" || name == "\\P") {
      property(name, take_braces());
    } else {
      out_ += name;
      if (name == "\\x") out_ += take_braces();
    }
  }

  // A name longer than a category's is taken for a script, which PCRE2 would otherwise widen to
  // the script's extensions.
  void property(std::string_view escape, std::string_view braces) {
    const bool is_category = braces.size() <= std::string_view("{Lu}").size();
    out_ += escape;
    out_ += is_category ? std::string(braces) : fmt::format("{{sc:{}", braces.substr(1));
  }

  std::string_view source_;
  std::string_view rest_;
  std::string out_;
  int class_depth_ = 0;
};

template <auto kFree>
struct Free {
  void operator()(auto* object) const { kFree(object); }
};

// One thread's matching state. PCRE2's default limits would fail on long runs in valid text.
class Matcher {
 public:
  Matcher() {
    if (!data_ || !context_) throw std::bad_alloc();
    pcre2_set_match_limit(context_.get(), UINT32_MAX);
    pcre2_set_depth_limit(context_.get(), UINT32_MAX);
  }

  int match(const pcre2_code* code, std::string_view text, std::size_t from) {
    const auto attempt = [&] {
      return pcre2_match(code, reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                         PCRE2_NO_UTF_CHECK, data_.get(), context_.get());
    };
    int result = attempt();
    if (result != PCRE2_ERROR_JIT_STACKLIMIT) return result;
    // Only a repeated group needs more than the default stack. Pages are committed as it grows.
    const std::unique_ptr<pcre2_jit_stack, Free<pcre2_jit_stack_free>> stack(
        pcre2_jit_stack_create(std::size_t{1} << 16U, std::size_t{1} << 30U, nullptr));
    pcre2_jit_stack_assign(context_.get(), nullptr, stack.get());
    result = attempt();
    pcre2_jit_stack_assign(context_.get(), nullptr, nullptr);
    return result;
  }

  Span last_match() const {
    const PCRE2_SIZE* offsets = pcre2_get_ovector_pointer(data_.get());
    return {offsets[0], offsets[1]};
  }

 private:
  std::unique_ptr<pcre2_match_data, Free<pcre2_match_data_free>> data_{
      pcre2_match_data_create(1, nullptr)};
  std::unique_ptr<pcre2_match_context, Free<pcre2_match_context_free>> context_{
      pcre2_match_context_create(nullptr)};
};

std::string describe(int pcre2_error) {
  std::array<char, 256> message{};
  pcre2_get_error_message(pcre2_error, reinterpret_cast<PCRE2_UCHAR*>(message.data()),
                          message.size());
  return message.data();
}

}  // namespace

Pattern Pattern::literal(std::string text) {
  Pattern pattern;
  pattern.literal_ = std::move(text);
  return pattern;
}

Pattern Pattern::regex(std::string_view source) {
  const std::string translated = Translator(source).run();
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(
      reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
      PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error, &offset, nullptr);
  if (code == nullptr) throw Error("{} in the regular expression {}", describe(error), source);
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // where this fails, matching interprets
  Pattern pattern;
  pattern.code_.reset(code, pcre2_code_free);
  return pattern;
}

std::optional<Span> Pattern::find(std::string_view text, std::size_t from) const {
  if (!code_) {
    const std::size_t begin = text.find(literal_, from);
    if (begin == std::string_view::npos) return std::nullopt;
    return Span{begin, begin + literal_.size()};
  }
  thread_local Matcher matcher;
  const int result = matcher.match(code_.get(), text, from);
  if (result >= 0) return matcher.last_match();
  if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
  throw RequestError(Fault::kInvalid, "", "the tokenizer cannot split this text ({}); shorten it",
                     describe(result));
}

}  // namespace sluice::text

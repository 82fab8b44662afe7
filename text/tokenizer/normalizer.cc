#include "text/tokenizer/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "base/error.h"
#include "text/tokenizer/unicode.h"
#include "text/utf8.h"

namespace sluice::text {
namespace {

using Code = utf8proc_int32_t;

void append_code(MarkedText& out, Code code, Marks marks) {
  std::string bytes;
  utf8::append(bytes, static_cast<char32_t>(code));
  out.append(bytes, marks);
}

std::optional<Code> compose_pair(Code first, Code second) {
  // Before 2.10, utf8proc takes this vowel for a trailing consonant and swallows it.
  constexpr Code kJungseongOYae = 0x11A7;
  std::array pair{first, second};
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  if (second == kJungseongOYae || utf8proc_normalize_utf32(pair.data(), 2, options) != 1) return {};
  return pair[0];
}

// UAX #15 over utf8proc's tables. Its own driver would lose the marks, and takes quadratic time
// to order a run of combining characters.
class FormBuffer {
 public:
  explicit FormBuffer(Normalizer::UnicodeForm form) : form_(form) {}

  void add(char32_t code, Marks marks) {
    const auto options = static_cast<utf8proc_option_t>(
        UTF8PROC_DECOMPOSE | (form_.compatibility ? UTF8PROC_COMPAT : 0));
    std::array<Code, 18> parts{};  // U+FDFA has the longest decomposition
    const utf8proc_ssize_t count = utf8proc_decompose_char(static_cast<Code>(code), parts.data(),
                                                           parts.size(), options, nullptr);
    SLUICE_CHECK(count >= 0 && count <= std::ssize(parts));
    for (const Code part : std::span(parts).first(count)) {
      chars_.push_back({part, utf8proc_get_property(part)->combining_class, marks});
    }
  }

  void flush(MarkedText& out) {
    order();
    if (form_.composed) compose();
    for (const Char& next : chars_) append_code(out, next.code, next.marks);
    chars_.clear();
  }

 private:
  struct Char {
    Code code;
    std::int16_t combining_class;
    Marks marks;

    bool is_starter() const { return combining_class == 0; }
  };

  void order() {
    for (auto run = chars_.begin(); run != chars_.end();) {
      run = std::ranges::find_if_not(run, chars_.end(), &Char::is_starter);
      const auto end = std::ranges::find_if(run, chars_.end(), &Char::is_starter);
      if (end - run > 1) std::ranges::stable_sort(run, end, {}, &Char::combining_class);
      run = end;
    }
  }

  void compose() {
    Char* starter = nullptr;
    std::size_t kept = 0;
    for (const Char next : chars_) {
      const bool can_reach_starter =
          starter != nullptr &&
          (starter == &chars_[kept - 1] || chars_[kept - 1].combining_class < next.combining_class);
      if (const auto both =
              can_reach_starter ? compose_pair(starter->code, next.code) : std::nullopt) {
        starter->code = *both;
        starter->marks |= next.marks;
        continue;
      }
      if (next.is_starter()) starter = &chars_[kept];
      chars_[kept++] = next;
    }
    chars_.resize(kept);
  }

  Normalizer::UnicodeForm form_;
  std::vector<Char> chars_;
};

void rewrite(Normalizer::UnicodeForm form, MarkedView in, MarkedText& out) {
  const auto is_ascii = [&](std::size_t at) {
    return at == in.text.size() || static_cast<unsigned char>(in.text[at]) < 0x80;
  };
  FormBuffer buffer(form);
  // Nothing joins or passes an ASCII character from its left, so only the last of a run can change.
  for (std::size_t at = 0; at < in.text.size();) {
    const std::size_t begin = at;
    while (at < in.text.size() && is_ascii(at) && is_ascii(at + 1)) ++at;
    out.append(in.slice({begin, at}));
    for (bool more = at < in.text.size(); more; more = !is_ascii(at)) {
      const utf8::Char next = utf8::decode(in.text, at);
      buffer.add(next.code, in.marks[at]);
      at += next.size;
    }
    buffer.flush(out);
  }
}

void rewrite(Normalizer::Lowercase /*step*/, MarkedView in, MarkedText& out) {
  for (std::size_t at = 0; at < in.text.size();) {
    const utf8::Char next = utf8::decode(in.text, at);
    append_code(out, utf8proc_tolower(static_cast<Code>(next.code)), in.marks[at]);
    if (next.code == U'İ') append_code(out, 0x307, in.marks[at]);  // keeps its dot
    at += next.size;
  }
}

void rewrite(const Normalizer::Prepend& step, MarkedView in, MarkedText& out) {
  if (in.text.empty()) return;
  out.append(step.prefix, in.marks.front());
  out.append(in);
}

void rewrite(const Normalizer::Replace& step, MarkedView in, MarkedText& out) {
  step.pattern.partition(in.text, [&](Span span, bool is_match) {
    const MarkedView part = in.slice(span);
    if (!is_match) {
      out.append(part);
      return;
    }
    // `tokenizers` places a replacement at the last character that it replaces.
    const Marks last = in.marks[std::max<std::size_t>(span.end, 1) - 1];
    out.append(step.content, last | (part.has_client_text() ? kFromClient : 0));
  });
}

void rewrite(Normalizer::Strip step, MarkedView in, MarkedText& out) {
  const std::size_t begin = step.left ? leading_space(in.text) : 0;
  const std::size_t cut = step.right ? trailing_space(in.text.substr(begin)) : 0;
  out.append(in.slice({begin, in.text.size() - cut}));
}

}  // namespace

MarkedView Normalizer::normalize(MarkedView input, MarkedText& storage) const {
  for (const Step& step : steps) {
    MarkedText output;
    std::visit([&](const auto& kind) { rewrite(kind, input, output); }, step);
    storage = std::move(output);
    input = storage.view();
  }
  return input;
}

std::string Normalizer::normalize(std::string_view text) const {
  const std::vector<Marks> marks(text.size());
  MarkedText storage;
  return std::string(normalize({text, marks}, storage).text);
}

}  // namespace sluice::text

#include "text/tokenizer/pre_tokenizer.h"

#include <span>

#include "text/tokenizer/byte_alphabet.h"

namespace sluice::text {
namespace {

using Behavior = PreTokenizer::Behavior;

bool joins_previous(Behavior behavior, bool previous_is_match, bool is_match) {
  switch (behavior) {
    case Behavior::kMergedWithPrevious: return is_match && !previous_is_match;
    case Behavior::kMergedWithNext: return previous_is_match && !is_match;
    case Behavior::kContiguous: return is_match == previous_is_match;
    default: return false;
  }
}

// Takes each word through all the steps before the next is cut, so no list of words is ever built.
// The recursion is as deep as there are steps, which loading bounds.
// NOLINTBEGIN(misc-no-recursion)
class Cascade {
 public:
  Cascade(std::span<const PreTokenizer::Step> steps, const PreTokenizer::WordSink& sink)
      : steps_(steps), sink_(&sink), buffers_(steps.size()) {}

  struct Word {
    std::string_view text;
    bool at_start;
    std::size_t step;  // the next one to apply
  };

  void feed(Word word) {
    if (word.text.empty()) return;
    if (word.step == steps_.size()) {
      (*sink_)(word.text);
    } else {
      std::visit([&](const auto& step) { apply(step, word); }, steps_[word.step]);
    }
  }

 private:
  void pass_on(Word word, std::string_view text) { feed({text, word.at_start, word.step + 1}); }

  std::string& empty_buffer(Word word) { return buffers_[word.step].erase(); }

  void apply(const PreTokenizer::Split& step, Word word) {
    Span open;
    bool previous_is_match = false;
    const auto close = [&] {
      if (step.behavior == Behavior::kRemoved && previous_is_match) return;
      feed({word.text.substr(open.begin, open.size()), word.at_start && open.begin == 0,
            word.step + 1});
    };
    step.pattern.partition(word.text, [&](Span span, bool found) {
      const bool is_match = found != step.invert;
      if (!joins_previous(step.behavior, previous_is_match, is_match)) {
        close();
        open.begin = span.begin;
      }
      open.end = span.end;
      previous_is_match = is_match;
    });
    close();
  }

  void apply(const PreTokenizer::EnsurePrefix& step, Word word) {
    if (word.text.starts_with(step.prefix) || (step.only_at_start && !word.at_start)) {
      pass_on(word, word.text);
    } else {
      pass_on(word, empty_buffer(word).append(step.prefix).append(word.text));
    }
  }

  void apply(const PreTokenizer::ReplaceSpaces& step, Word word) {
    std::string& out = empty_buffer(word);
    for (const char byte : word.text) {
      if (byte == ' ') {
        out += step.replacement;
      } else {
        out += byte;
      }
    }
    pass_on(word, out);
  }

  void apply(PreTokenizer::ToByteAlphabet /*step*/, Word word) {
    std::string& out = empty_buffer(word);
    append_in_byte_alphabet(out, word.text);
    pass_on(word, out);
  }

  std::span<const PreTokenizer::Step> steps_;
  const PreTokenizer::WordSink* sink_;
  std::vector<std::string> buffers_;  // each step's latest output
};
// NOLINTEND(misc-no-recursion)

}  // namespace

void PreTokenizer::split(std::string_view text, bool at_start, const WordSink& sink) const {
  Cascade(steps, sink).feed({text, at_start, 0});
}

}  // namespace sluice::text

// Text that remembers, byte by byte, where it came from, through whatever rewrites it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/span.h"

namespace sluice::text {

using Marks = std::uint8_t;
inline constexpr Marks kFromClient = 1;
inline constexpr Marks kFromFirstChar = 2;  // Metaspace's "first" scheme depends on this

struct MarkedView {
  std::string_view text;
  std::span<const Marks> marks;  // one per byte

  MarkedView slice(Span span) const {
    return {text.substr(span.begin, span.size()), marks.subspan(span.begin, span.size())};
  }

  bool has_client_text() const {
    return std::ranges::any_of(marks, [](Marks mark) { return (mark & kFromClient) != 0; });
  }
};

class MarkedText {
 public:
  void append(MarkedView view) {
    text_ += view.text;
    marks_.insert(marks_.end(), view.marks.begin(), view.marks.end());
  }

  void append(std::string_view text, Marks marks) {
    text_ += text;
    marks_.resize(text_.size(), marks);
  }

  MarkedView view() const { return {text_, marks_}; }

 private:
  std::string text_;
  std::vector<Marks> marks_;
};

}  // namespace sluice::text

#include "text/jinja/text.h"

#include <algorithm>

namespace sluice::text::jinja {

Origin Text::origin_at(std::size_t offset) const {
  const auto span = first_span_past(offset);
  return span != client_spans_.end() && span->begin <= offset ? Origin::kClient : Origin::kTemplate;
}

Text Text::slice(std::size_t begin, std::size_t end) const {
  Text part;
  part.append(*this, begin, end);
  return part;
}

void Text::append(std::string_view bytes, Origin origin) {
  allocation_.grow(bytes.size());
  if (origin == Origin::kClient && !bytes.empty()) mark(size(), size() + bytes.size());
  bytes_ += bytes;
}

void Text::append(const Text& other, std::size_t begin, std::size_t end) {
  if (begin >= end) return;
  const std::size_t base = size();
  append(other.view().substr(begin, end - begin));
  for (auto span = other.first_span_past(begin);
       span != other.client_spans_.end() && span->begin < end; ++span) {
    mark(base + std::max(span->begin, begin) - begin, base + std::min(span->end, end) - begin);
  }
}

std::vector<Span>::const_iterator Text::first_span_past(std::size_t offset) const {
  return std::ranges::upper_bound(client_spans_, offset, {}, &Span::end);
}

void Text::mark(std::size_t begin, std::size_t end) {
  if (!client_spans_.empty() && client_spans_.back().end == begin) {
    client_spans_.back().end = end;
  } else {
    allocation_.grow(sizeof(Span));
    client_spans_.push_back({.begin = begin, .end = end});
  }
}

}  // namespace sluice::text::jinja

#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/budget.h"
#include "text/span.h"

namespace sluice::text::jinja {

enum class Origin : std::uint8_t { kTemplate, kClient };

// A UTF-8 string that knows which of its bytes came from the client. Offsets are in bytes.
class Text {
 public:
  Text() = default;
  explicit Text(std::string_view bytes, Origin origin = Origin::kTemplate) {
    append(bytes, origin);
  }

  std::string_view view() const { return bytes_; }
  std::size_t size() const { return bytes_.size(); }
  bool empty() const { return bytes_.empty(); }

  // Sorted, not empty, and never touching one another.
  const std::vector<Span>& client_spans() const { return client_spans_; }
  Origin origin_at(std::size_t offset) const;

  Text slice(std::size_t begin, std::size_t end) const;

  void append(std::string_view bytes, Origin origin = Origin::kTemplate);
  void append(const Text& other) { append(other, 0, other.size()); }
  void append(const Text& other, std::size_t begin, std::size_t end);

 private:
  std::vector<Span>::const_iterator first_span_past(std::size_t offset) const;
  void mark(std::size_t begin, std::size_t end);

  Allocation allocation_;  // first, so that a copy is refused before it is made
  std::string bytes_;
  std::vector<Span> client_spans_;
};

}  // namespace sluice::text::jinja

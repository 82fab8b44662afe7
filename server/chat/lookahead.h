#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>

namespace sluice::server {

// The unread part of a text that arrives in pieces. It hides any tail that could still grow into a
// watched marker, so wherever there is something to read, at() is final for those markers. That is
// why no reader has to know where the pieces were cut.
class Lookahead {
 public:
  using Markers = std::span<const std::string_view>;

  // Invalidates the views that were handed out.
  void append(std::string_view text) {
    text_.erase(0, position_).append(text);
    position_ = 0;
    hide_tail();
  }

  // The markers must outlive their watch.
  void watch(Markers markers) {
    watched_ = markers;
    hide_tail();
  }

  // No more text will come, so nothing is hidden.
  void end() {
    ended_ = true;
    hide_tail();
  }

  bool empty() const { return position_ >= visible_; }
  std::string_view rest() const { return unread().substr(0, empty() ? 0 : visible_ - position_); }

  // No text is at an empty marker.
  bool at(std::string_view marker) const { return !marker.empty() && unread().starts_with(marker); }
  bool at_any(Markers markers) const {
    return std::ranges::any_of(markers, [&](std::string_view marker) { return at(marker); });
  }

  bool accept(std::string_view marker) { return at(marker) && !take(marker.size()).empty(); }
  bool accept_any(Markers markers) {
    return std::ranges::any_of(markers, [&](std::string_view marker) { return accept(marker); });
  }

  std::string_view take(std::size_t size) {
    const std::string_view taken = unread().substr(0, size);
    position_ += size;
    return taken;
  }

  // Each of these also stops where nothing is left to read.
  std::string_view take_bytes_in(std::string_view bytes) {
    return take(std::min(rest().find_first_not_of(bytes), rest().size()));
  }
  std::string_view take_bytes_not_in(std::string_view bytes) {
    return take(std::min(rest().find_first_of(bytes), rest().size()));
  }
  std::string_view take_until(Markers markers) {
    const std::size_t start = position_;
    while (!empty() && !at_any(markers)) ++position_;
    return since(start);
  }

  std::size_t position() const { return position_; }
  std::string_view since(std::size_t start) const {
    return std::string_view(text_).substr(start, position_ - start);
  }

 private:
  std::string_view unread() const { return std::string_view(text_).substr(position_); }

  void hide_tail() {
    visible_ = text_.size();
    if (ended_) return;
    for (const std::string_view marker : watched_) {
      for (std::size_t size = 1; size < marker.size() && size <= unread().size(); ++size) {
        const std::size_t start = text_.size() - size;
        if (text_[start] == marker.front() && text_.ends_with(marker.substr(0, size))) {
          visible_ = std::min(visible_, start);
        }
      }
    }
  }

  std::string text_;
  std::size_t position_ = 0;
  std::size_t visible_ = 0;
  Markers watched_;
  bool ended_ = false;
};

}  // namespace sluice::server

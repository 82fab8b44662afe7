#include "server/stop_strings.h"

#include <algorithm>
#include <utility>

namespace sluice::server {

StopStrings::StopStrings(std::vector<std::string> strings) {
  for (std::string& text : strings) {
    Pattern pattern{std::move(text), {0}};
    for (std::size_t i = 1; i < pattern.text.size(); ++i) {
      pattern.border.push_back(pattern.advance(pattern.border.back(), pattern.text[i]));
    }
    patterns_.push_back(std::move(pattern));
  }
}

std::uint32_t StopStrings::Pattern::advance(std::uint32_t matched, char byte) const {
  while (matched > 0 && text[matched] != byte) matched = border[matched - 1];
  return text[matched] == byte ? matched + 1 : 0;
}

StopScanner::StopScanner(const StopStrings& stops, bool keep_stop)
    : stops_(&stops), keep_stop_(keep_stop), matched_(stops.patterns_.size()) {}

const std::string* StopScanner::scan(std::string_view piece, bool may_stop, std::string& out) {
  for (const char byte : piece) {
    held_ += byte;
    const std::string* stop = step(byte);
    if (stop != nullptr && may_stop) {
      if (!keep_stop_) held_.resize(held_.size() - stop->size());
      flush(out);
      return stop;
    }
  }
  const std::size_t tail = keep_stop_ || matched_.empty() ? 0 : std::ranges::max(matched_);
  out.append(held_, 0, held_.size() - tail);
  held_.erase(0, held_.size() - tail);
  return nullptr;
}

void StopScanner::flush(std::string& out) { out += std::exchange(held_, {}); }

const std::string* StopScanner::step(char byte) {
  const std::string* longest = nullptr;
  for (std::size_t i = 0; i < matched_.size(); ++i) {
    const StopStrings::Pattern& pattern = stops_->patterns_[i];
    matched_[i] = pattern.advance(matched_[i], byte);
    if (matched_[i] < pattern.text.size()) continue;
    matched_[i] = pattern.border.back();
    if (longest == nullptr || pattern.text.size() > longest->size()) longest = &pattern.text;
  }
  return longest;
}

}  // namespace sluice::server

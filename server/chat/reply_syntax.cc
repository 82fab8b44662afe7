#include "server/chat/reply_syntax.h"

#include <algorithm>
#include <vector>

#include "server/chat/strings.h"

namespace sluice::server {

bool ReplySyntax::needs_token(std::string_view spelling) const {
  std::vector<std::string_view> markers;
  if (may_call()) {
    markers = calls->markers();
    markers.push_back(calls->name_close);
  }
  if (reasoning != nullptr) {
    markers.insert(markers.end(), {reasoning->open, reasoning->close, reasoning->answer_open,
                                   reasoning->answer_close});
    if (reasoning->channels) markers.insert(markers.end(), {harmony::kStart, harmony::kConstrain});
  }
  return std::ranges::any_of(markers, [&](std::string_view text) { return has(text, spelling); });
}

// Only the prompt's end counts: instructions and earlier turns spell the markers too.
void ReplySyntax::start_after(std::string_view prompt, std::optional<std::string_view> prefill) {
  std::string_view answer = prefill.value_or("");
  if (reasoning != nullptr) {
    if (const std::size_t close = answer.find(reasoning->close); close != std::string_view::npos) {
      answer = trim_left(answer.substr(close + reasoning->close.size()), "\n");
    } else if (trim_left(answer).starts_with(reasoning->open)) {
      start = Start::kReasoning;
      return;
    }
  }
  if (!prompt.ends_with(answer)) answer = trim(answer);  // as the template did

  const bool channels = reasoning != nullptr && reasoning->channels;
  if (!answer.empty() || (prefill && channels)) {
    start = Start::kMidAnswer;
    if (!must_call()) answer_so_far = answer;
  } else if (channels) {
    start = Start::kUndecided;
  } else if (reasoning == nullptr || trim_right(prompt).ends_with(reasoning->close)) {
    start = Start::kAnswer;
  } else {
    start = trim_right(prompt).ends_with(reasoning->open) ? Start::kReasoning : Start::kUndecided;
  }
}

}  // namespace sluice::server

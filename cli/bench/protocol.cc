#include "cli/bench/protocol.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/flags/values.h"

namespace sluice::cli::bench {
namespace {

using Json = nlohmann::json;

constexpr std::size_t kMaxHeadBytes = 4 << 10;
constexpr std::size_t kMaxEventBytes = 16 << 20;

Json parse(std::string_view text) { return Json::parse(text, nullptr, false); }

// Null for whatever is missing, so that no shape of reply can throw.
const Json& member(const Json& object, const char* key) {
  static const Json kNull;
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

bool has_content(const Json& value) {
  return value.is_string() ? !value.get_ref<const std::string&>().empty() : !value.empty();
}

std::string excerpt(std::string_view text) {
  std::string line(trim(text.substr(0, 300)));
  std::ranges::replace_if(line, [](unsigned char letter) { return letter < ' '; }, ' ');
  return line;
}

std::string error_message(const Json& reply, std::string_view raw) {
  const Json& error = member(reply, "error");
  for (const Json* message : {&member(error, "message"), &error, &member(reply, "message")}) {
    if (message->is_string()) return excerpt(message->get_ref<const std::string&>());
  }
  return excerpt(raw);
}

// A token can have no text, as part of a character does. The events that only open a chat's reply
// or close one have none either, but stand for no token.
bool carries_token(const Json& choice) {
  const Json& delta = member(choice, "delta");
  for (const char* key : {"content", "reasoning", "reasoning_content", "tool_calls"}) {
    if (has_content(member(delta, key))) return true;
  }
  return has_content(member(choice, "text")) ||
         (member(delta, "role").is_null() && member(choice, "finish_reason").is_null());
}

void read_usage(const Json& usage, Outcome& outcome) {
  const Json& input = member(usage, "prompt_tokens");
  const Json& output = member(usage, "completion_tokens");
  const Json& cached = member(member(usage, "prompt_tokens_details"), "cached_tokens");
  if (!input.is_number_unsigned() || !output.is_number_unsigned()) return;
  outcome.has_usage = true;
  outcome.input_tokens = input.get<std::uint32_t>();
  outcome.output_tokens = output.get<std::uint32_t>();
  if (cached.is_number_unsigned()) outcome.cached_tokens = cached.get<std::uint32_t>();
}

}  // namespace

std::string request_body(const Job& job, const RequestStyle& style) {
  Json body = {{"model", style.model},
               {"temperature", style.temperature},
               {"max_tokens", job.output_len},
               {"stream", true}};
  body["stream_options"]["include_usage"] = true;
  if (style.ignore_eos) body["ignore_eos"] = true;  // OpenAI itself refuses the field

  if (style.endpoint == Endpoint::kChat) {
    body["messages"][0] = {{"role", "user"}, {"content", prompt_text(job, style.seed)}};
  } else if (style.text_prompts) {
    body["prompt"] = prompt_text(job, style.seed);
  } else {
    body["prompt"] = prompt_tokens(job, style.vocab_size, style.seed);
  }
  return body.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::optional<std::string> first_model_id(std::string_view body) {
  const Json reply = parse(body);
  const Json& models = member(reply, "data");
  if (!models.is_array() || models.empty()) return std::nullopt;
  const Json& id = member(models.front(), "id");
  if (!id.is_string()) return std::nullopt;
  return id.get<std::string>();
}

std::string describe_refusal(long status, std::string_view body) {
  return fmt::format("HTTP {}: {}", status, error_message(parse(body), body));
}

ReplyReader::ReplyReader(const Job& job, double sent)
    : outcome_{.sent = sent, .input_tokens = job.input_len} {}

bool ReplyReader::feed(std::string_view bytes, double now) {
  head_ += bytes.substr(0, kMaxHeadBytes - head_.size());
  for (std::size_t end = 0; (end = bytes.find('\n')) != std::string_view::npos;) {
    line_ += bytes.substr(0, end);
    bytes.remove_prefix(end + 1);
    read_line(trim(line_), now);
    line_.clear();
  }
  line_ += bytes;
  if (line_.size() + data_.size() > kMaxEventBytes) outcome_.failure = "an event is over 16 MiB";
  return outcome_.failure.empty();
}

void ReplyReader::read_line(std::string_view line, double now) {
  constexpr std::string_view kData = "data:";
  if (line.starts_with(kData)) {
    data_ += line.substr(kData.size());
    data_ += '\n';
  } else if (line.empty()) {
    const std::string_view data = trim(data_);
    if (!data.empty() && data != "[DONE]" && outcome_.failure.empty()) read_event(data, now);
    data_.clear();
  }
}

void ReplyReader::read_event(std::string_view data, double now) {
  const Json event = parse(data);
  if (!event.is_object()) {
    outcome_.failure = "an event is not a JSON object: " + excerpt(data);
    return;
  }
  if (!member(event, "error").is_null()) {
    outcome_.failure = "error in the stream: " + error_message(event, data);
    return;
  }
  read_usage(member(event, "usage"), outcome_);

  const Json& choices = member(event, "choices");
  if (!choices.is_array() || choices.empty() || finished_) return;
  finished_ = !member(choices.front(), "finish_reason").is_null();
  if (carries_token(choices.front()) || (finished_ && outcome_.token_times.empty())) {
    outcome_.token_times.push_back(now);
  }
}

Outcome ReplyReader::finish(long status, std::string_view transport_error, double now) && {
  feed("\n\n", now);  // in case the last event was not closed
  outcome_.ended = now;
  if (!outcome_.has_usage) outcome_.output_tokens = std::ssize(outcome_.token_times);

  if (status != 0 && status != 200) {
    outcome_.failure = describe_refusal(status, head_);
  } else if (outcome_.failure.empty() && !transport_error.empty()) {
    outcome_.failure = transport_error;
  } else if (outcome_.failure.empty() && !finished_) {
    outcome_.failure = "the reply ended before any event with a finish_reason";
  }
  return std::move(outcome_);
}

}  // namespace sluice::cli::bench

// The client's side of OpenAI's streaming API, with no I/O.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/bench/workload.h"

namespace sluice::cli::bench {

enum class Endpoint : std::uint8_t { kCompletions, kChat };

// What all requests of a run have in common.
struct RequestStyle {
  Endpoint endpoint = Endpoint::kCompletions;
  std::string model;
  bool text_prompts = false;
  int vocab_size = 32000;
  int seed = 0;
  double temperature = 0;
  bool ignore_eos = true;
};

// How one request went. Times are seconds on the run's clock.
struct Outcome {
  std::string failure;  // empty for success
  double sent = 0;
  double ended = 0;
  std::vector<double> token_times;  // one per event with output; not empty after a success

  // From `usage`. A server that sends none leaves the lengths asked for and the events counted.
  bool has_usage = false;
  std::int64_t input_tokens = 0;
  std::int64_t cached_tokens = 0;
  std::int64_t output_tokens = 0;
};

std::string request_body(const Job& job, const RequestStyle& style);

// From the reply to GET /v1/models.
std::optional<std::string> first_model_id(std::string_view body);

// One line: the status, and the body's message or else its beginning.
std::string describe_refusal(long status, std::string_view body);

// Follows one reply's server-sent events.
class ReplyReader {
 public:
  ReplyReader(const Job& job, double sent);

  // Takes the body in pieces of any size. False means that the request has failed already.
  bool feed(std::string_view bytes, double now);

  // `transport_error` is empty if the whole body arrived.
  Outcome finish(long status, std::string_view transport_error, double now) &&;

 private:
  void read_line(std::string_view line, double now);
  void read_event(std::string_view data, double now);

  Outcome outcome_;
  std::string head_;  // the start of the body, in case it is an error and not a stream
  std::string line_;
  std::string data_;  // of the event under way
  bool finished_ = false;
};

}  // namespace sluice::cli::bench

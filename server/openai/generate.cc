#include "server/openai/generate.h"

#include <exception>
#include <utility>

#include "server/http/router.h"
#include "server/openai/errors.h"
#include "server/pipeline.h"

namespace sluice::server::openai {
namespace {

void append_event(std::string& events, std::string_view data) {
  events.append("data: ").append(data).append("\n\n");
}

class StreamedReply final : public http::EventStream {
 public:
  StreamedReply(std::unique_ptr<Generation> generation, ReplyWriter writer, Api api,
                bool include_usage)
      : generation_(std::move(generation)),
        writer_(std::move(writer)),
        include_usage_(include_usage),
        must_open_choices_(api == Api::kChat && generation_->choice_count() > 1) {}

  bool poll(std::string& events) override {
    try {
      for (const Delta& delta : generation_->poll()) {
        if (std::exchange(must_open_choices_, false)) open_choices(events);
        append_event(events, writer_.write({&delta, 1}));
      }
      if (!generation_->finished()) return false;
      if (include_usage_) append_event(events, writer_.write({}));
    } catch (const std::exception& error) {
      append_event(events, error_body(http::as_request_error(error)));
    }
    append_event(events, "[DONE]");
    return true;
  }

 private:
  // The openai package needs choices to start in order, and counts the logprobs of a later choice's
  // first chunk twice. So each starts with an empty chunk, sent along with the first token.
  void open_choices(std::string& events) {
    for (int index = 0; index < generation_->choice_count(); ++index) {
      const Delta empty{.index = index};
      append_event(events, writer_.write({&empty, 1}));
    }
  }

  std::unique_ptr<Generation> generation_;
  ReplyWriter writer_;
  bool include_usage_;
  bool must_open_choices_;
};

class WholeReply final : public http::PendingResponse {
 public:
  WholeReply(std::unique_ptr<Generation> generation, ReplyWriter writer)
      : generation_(std::move(generation)), writer_(std::move(writer)) {}

  bool poll() override {
    try {
      fold(choices_, generation_->poll());
      return generation_->finished();
    } catch (const std::exception&) {
      failure_ = std::current_exception();
      return true;
    }
  }

  http::Response finish() override {
    if (failure_) std::rethrow_exception(failure_);
    return {.body = writer_.write(choices_)};
  }

 private:
  std::unique_ptr<Generation> generation_;
  ReplyWriter writer_;
  std::vector<Delta> choices_;
  std::exception_ptr failure_;
};

// The pipeline has one name for each option. This gives an error the name that the client used.
RequestError in_clients_words(const RequestError& error, Api api, const json::Value& body) {
  std::string field = error.field();
  if (field == "max_tokens" && body["max_completion_tokens"]) field = "max_completion_tokens";
  if (field == "logprobs" && api == Api::kChat && body["top_logprobs"]) field = "top_logprobs";
  if (field == error.field()) return error;
  const std::string_view complaint = std::string_view(error.what()).substr(error.field().size());
  return {error.fault(), field, "{}{}", field, complaint};
}

}  // namespace

http::Reply generate(Api api, Pipeline& pipeline, const http::Request& request) {
  const json::Document document(request.body);
  const json::Value body = document.root();
  ParsedRequest parsed =
      api == Api::kChat ? parse_chat_request(body) : parse_completion_request(body);
  parsed.generation.tenant = request.tenant;
  parsed.generation.id = request.id;
  parsed.generation.trace_id = request.trace_id;
  parsed.generation.arrival = request.arrival;
  const LogprobWriter logprobs(pipeline.text_model().tokenizer, parsed.reply.tokens_as_ids,
                               parsed.generation.options.skip_special_tokens);

  std::unique_ptr<Generation> generation;
  try {
    generation = pipeline.start(std::move(parsed.generation), request.wake);
  } catch (const RequestError& error) {
    throw in_clients_words(error, api, body);
  }

  ReplyWriter writer(api, parsed.reply, request.id, pipeline.model_name(), logprobs, *generation);
  if (parsed.reply.stream) {
    return std::make_unique<StreamedReply>(std::move(generation), std::move(writer), api,
                                           parsed.reply.include_usage);
  }
  return std::make_unique<WholeReply>(std::move(generation), std::move(writer));
}

}  // namespace sluice::server::openai

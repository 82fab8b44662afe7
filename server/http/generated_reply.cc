#include "server/http/generated_reply.h"

#include <exception>
#include <utility>
#include <vector>

#include "server/http/router.h"

namespace sluice::server::http {
namespace {

class StreamedReply final : public EventStream {
 public:
  StreamedReply(std::unique_ptr<Generation> generation, std::unique_ptr<ReplyLayout> layout)
      : generation_(std::move(generation)), layout_(std::move(layout)) {}

  bool poll(std::string& events) override {
    try {
      if (!std::exchange(opened_, true)) layout_->open(events);
      for (const Delta& delta : generation_->poll()) layout_->add(delta, events);
      if (!generation_->finished()) return false;
      layout_->close(events);
    } catch (const std::exception& error) {
      layout_->fail(as_request_error(error), events);
    }
    return true;
  }

  void ping(std::string& events) override { layout_->ping(events); }

 private:
  std::unique_ptr<Generation> generation_;
  std::unique_ptr<ReplyLayout> layout_;
  bool opened_ = false;
};

class WholeReply final : public PendingResponse {
 public:
  WholeReply(std::unique_ptr<Generation> generation, BodyWriter write)
      : generation_(std::move(generation)), write_(std::move(write)) {}

  bool poll() override {
    try {
      fold(choices_, generation_->poll());
      return generation_->finished();
    } catch (const std::exception&) {
      failure_ = std::current_exception();
      return true;
    }
  }

  Response finish() override {
    if (failure_) std::rethrow_exception(failure_);
    return {.body = write_(choices_)};
  }

 private:
  std::unique_ptr<Generation> generation_;
  BodyWriter write_;
  std::vector<Delta> choices_;
  std::exception_ptr failure_;
};

}  // namespace

Reply generated_reply(std::unique_ptr<Generation> generation, std::unique_ptr<ReplyLayout> layout,
                      bool stream) {
  if (stream) return std::make_unique<StreamedReply>(std::move(generation), std::move(layout));
  const std::shared_ptr<ReplyLayout> shared = std::move(layout);  // a BodyWriter must be copyable
  return whole_reply(std::move(generation),
                     [shared](std::span<const Delta> choices) { return shared->whole(choices); });
}

Reply whole_reply(std::unique_ptr<Generation> generation, BodyWriter write) {
  return std::make_unique<WholeReply>(std::move(generation), std::move(write));
}

void append_event(std::string& events, std::string_view data, std::string_view name) {
  if (!name.empty()) events.append("event: ").append(name).append("\n");
  events.append("data: ").append(data).append("\n\n");
}

void stamp(RequestContext& context, const Request& request) {
  context.tenant = request.tenant;
  context.id = request.id;
  context.trace_id = request.trace_id;
  context.arrival = request.arrival;
}

RequestError renamed(const RequestError& error, std::string_view ours, std::string_view theirs) {
  const std::string_view field = error.field();
  if (!field.starts_with(ours)) return error;
  if (field != ours && field[ours.size()] != '.' && field[ours.size()] != '[') return error;
  const auto reword = [&](std::string_view text) {
    return text.starts_with(ours) ? std::string(theirs).append(text.substr(ours.size()))
                                  : std::string(text);
  };
  return {error.fault(), reword(field), "{}", reword(error.what())};
}

}  // namespace sluice::server::http

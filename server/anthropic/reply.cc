#include "server/anthropic/reply.h"

#include <utility>

#include "server/access/denials.h"
#include "server/json/reader.h"
#include "server/json/writer.h"
#include "server/turn/block_layout.h"

namespace sluice::server::anthropic {
namespace {

using enum Block::Kind;

// Nothing checks it here, but clients drop a thinking block that has none from their history.
constexpr std::string_view kSignature = "unsigned";

const char* error_type(const RequestError& error) {
  if (is<Unauthenticated>(error)) return "authentication_error";
  switch (error.fault()) {
    case Fault::kInvalid:
    case Fault::kContextOverflow: return "invalid_request_error";
    case Fault::kNotFound: return "not_found_error";
    case Fault::kOverloaded: return "rate_limit_error";
    case Fault::kUnavailable: return "overloaded_error";
    case Fault::kInternal: break;
  }
  return "api_error";
}

template <class Fill>
void emit(std::string& events, std::string_view type, const Fill& fill) {
  const std::string data = json::write_object([&](json::Writer& out) {
    out.field("type", type);
    fill(out);
  });
  http::append_event(events, data, type);
}

// The input must be an object, which the arguments of a call that was cut short are not.
std::string_view input_of(const Block& call) {
  if (call.content.empty()) return "{}";
  try {
    const json::Document whole(call.content);
    return call.content;
  } catch (const RequestError&) {
    return "{}";
  }
}

void write_block(json::Writer& out, const Block& block) {
  const auto object = out.object();
  switch (block.kind) {
    case kReasoning:
      out.field("type", "thinking");
      out.field("thinking", block.content);
      out.field("signature", block.content.empty() ? "" : kSignature);
      break;
    case kText:
      out.field("type", "text");
      out.field("text", block.content);
      break;
    case kToolCall:
      out.field("type", "tool_use");
      out.field("id", block.call_id);
      out.field("name", block.tool);
      out.key("input").raw(input_of(block));
      break;
  }
}

class MessageLayout final : public BlockLayout {
 public:
  MessageLayout(std::string_view request_id, std::string model, std::int64_t max_tokens,
                const Generation& generation)
      : id_(std::string("msg_").append(request_id)),
        model_(std::move(model)),
        max_tokens_(max_tokens),
        generation_(generation) {}

  void open(std::string& events) override {
    emit(events, "message_start", [&](json::Writer& out) { out.key("message").raw(body()); });
  }

  void close(std::string& events) override {
    emit(events, "message_delta", [&](json::Writer& out) {
      write_usage(out);
      const auto delta = out.object("delta");
      write_ending(out);
    });
    emit(events, "message_stop", [](json::Writer&) {});
  }

  void fail(const RequestError& error, std::string& events) override {
    http::append_event(events, error_body(error), "error");
  }

  void ping(std::string& events) override {
    emit(events, "ping", [](json::Writer&) {});
  }

 private:
  void block_begins(std::string& events) override {
    emit(events, "content_block_start", [&](json::Writer& out) {
      out.field("index", last_index());
      write_block(out.key("content_block"), blocks().back());
    });
  }

  void block_grows(std::string_view piece, std::string& events) override {
    switch (blocks().back().kind) {
      case kReasoning: emit_delta(events, "thinking_delta", "thinking", piece); break;
      case kText: emit_delta(events, "text_delta", "text", piece); break;
      case kToolCall: emit_delta(events, "input_json_delta", "partial_json", piece); break;
    }
  }

  void block_ends(std::string& events) override {
    if (blocks().back().kind == kReasoning) {
      emit_delta(events, "signature_delta", "signature", kSignature);
    }
    emit(events, "content_block_stop",
         [&](json::Writer& out) { out.field("index", last_index()); });
  }

  std::string body() const override {
    return json::write_object([&](json::Writer& out) {
      out.field("id", id_);
      out.field("type", "message");
      out.field("role", "assistant");
      out.field("model", model_);
      {
        const auto content = out.array("content");
        for (const Block& block : blocks()) write_block(out, block);
      }
      write_ending(out);
      write_usage(out);
    });
  }

  void emit_delta(std::string& events, const char* type, const char* key,
                  std::string_view piece) const {
    emit(events, "content_block_delta", [&](json::Writer& out) {
      out.field("index", last_index());
      const auto delta = out.object("delta");
      out.field("type", type);
      out.field(key, piece);
    });
  }

  std::string_view ending() const {
    if (!finish_reason()) return "";
    if (finish_reason() == FinishReason::kToolCalls) return "tool_use";
    if (finish_reason() == FinishReason::kLength) {
      const bool used_all = generation_.usage().completion_tokens >= max_tokens_;
      return used_all ? "max_tokens" : "model_context_window_exceeded";
    }
    return std::holds_alternative<std::string>(stop_reason()) ? "stop_sequence" : "end_turn";
  }

  void write_ending(json::Writer& out) const {
    out.field_or_null("stop_reason", ending());
    out.field_or_null("stop_sequence",
                      ending() == "stop_sequence" ? std::get<std::string>(stop_reason()) : "");
  }

  // The three counts of input add up to the prompt. How they split is known with the first token.
  void write_usage(json::Writer& out) const {
    const Usage usage = generation_.usage();
    const auto counts = out.object("usage");
    out.field("input_tokens", std::ssize(generation_.prompt_tokens(0)) - usage.cached_tokens);
    out.field("cache_creation_input_tokens", 0);
    out.field("cache_read_input_tokens", usage.cached_tokens);
    out.field("output_tokens", usage.completion_tokens);
  }

  std::string id_;
  std::string model_;
  std::int64_t max_tokens_;
  const Generation& generation_;
};

}  // namespace

std::unique_ptr<http::ReplyLayout> message_layout(std::string_view request_id, std::string model,
                                                  std::int64_t max_tokens,
                                                  const Generation& generation) {
  return std::make_unique<MessageLayout>(request_id, std::move(model), max_tokens, generation);
}

std::string error_body(const RequestError& error) {
  // Claude Code knows by these words that it should compact the conversation.
  const std::string opening =
      error.fault() == Fault::kContextOverflow ? "prompt is too long: " : "";
  return json::write_object([&](json::Writer& out) {
    out.field("type", "error");
    const auto details = out.object("error");
    out.field("type", error_type(error));
    out.field("message", opening + error.what());
  });
}

}  // namespace sluice::server::anthropic

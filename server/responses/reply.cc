#include "server/responses/reply.h"

#include <ctime>
#include <optional>
#include <utility>

#include "server/json/writer.h"
#include "server/turn/block_layout.h"

namespace sluice::server::responses {
namespace {

// How one kind of output item is spelled.
struct ItemKind {
  std::string_view type;
  std::string_view id_prefix;
  std::string_view events;       // they are "response.<events>.delta" and ".done"
  std::string_view content_key;  // in the ".done" event, and in the item or its part
  bool has_part;                 // its content is in one part, whose type is `events`
};

constexpr ItemKind kReasoning{"reasoning", "rs", "reasoning_text", "text", true};
constexpr ItemKind kMessage{"message", "msg", "output_text", "text", true};
constexpr ItemKind kFunctionCall{"function_call", "fc", "function_call_arguments", "arguments",
                                 false};
constexpr ItemKind kCustomCall{"custom_tool_call", "ctc", "custom_tool_call_input", "input", false};

// What the API adds to a Block.
struct Item {
  const ItemKind* kind;
  std::string id;
  ToolName tool;
  std::string_view status = "in_progress";
  std::string custom_input;  // known only at the end
};

// The schema lists few codes. Codex retries after all of these but the first.
const char* failure_code(Fault fault) {
  if (fault == Fault::kInvalid) return "invalid_prompt";
  return fault == Fault::kOverloaded ? "rate_limit_exceeded" : "server_error";
}

class ResponseLayout final : public BlockLayout {
 public:
  ResponseLayout(std::string request_id, std::string model, Echo echo, const Generation& generation)
      : request_id_(std::move(request_id)),
        model_(std::move(model)),
        echo_(std::move(echo)),
        generation_(generation) {}

  void open(std::string& events) override {
    emit_response(events, "created");
    emit_response(events, status());
  }

  void close(std::string& events) override { emit_response(events, status()); }

  void fail(const RequestError& error, std::string& events) override {
    failure_ = error;
    emit_response(events, status());
  }

  // Codex counts only events as signs of life. This one has all the output so far, because some
  // clients replace what they have gathered with it.
  void ping(std::string& events) override { emit_response(events, status()); }

 private:
  void block_begins(std::string& events) override {
    const Block& block = blocks().back();
    Item item{.kind = block.kind == Block::Kind::kReasoning ? &kReasoning : &kMessage};
    if (block.kind == Block::Kind::kToolCall) {
      item.tool = echo_.tools.find(block.tool);
      item.kind = item.tool.is_custom ? &kCustomCall : &kFunctionCall;
    }
    item.id = fmt::format("{}_{}_{}", item.kind->id_prefix, request_id_, last_index());
    items_.push_back(std::move(item));
    emit_item(events, "output_item.added");
    emit_part(events, "content_part.added");
  }

  void block_grows(std::string_view piece, std::string& events) override {
    if (items_.back().kind != &kCustomCall) emit_content(events, ".delta", "delta", piece);
  }

  void block_ends(std::string& events) override {
    Item& item = items_.back();
    item.status = finish_reason() == FinishReason::kLength ? "incomplete" : "completed";
    if (item.kind == &kCustomCall) {
      item.custom_input = custom_input(blocks().back().content);
      emit_content(events, ".delta", "delta", item.custom_input);
    }
    emit_content(events, ".done", item.kind->content_key, content(last_index()));
    emit_part(events, "content_part.done");
    emit_item(events, "output_item.done");
  }

  std::string body() const override {
    return json::write_object([&](json::Writer& out) {
      out.field("id", "resp_" + request_id_);
      out.field("object", "response");
      out.field("created_at", created_);
      out.field("model", model_);
      write_outcome(out);
      {
        const auto output = out.array("output");
        for (std::size_t index = 0; index < items_.size(); ++index) write_item(out, index);
      }
      if (status() != "in_progress") write_usage(out);
      out.field("store", false);
      out.key("tools").raw(echo_.tools.served);
      for (const auto& [name, value] : echo_.fields) out.key(name).raw(value);
    });
  }

  std::string_view status() const {
    if (failure_) return "failed";
    if (!finish_reason()) return "in_progress";
    return finish_reason() == FinishReason::kLength ? "incomplete" : "completed";
  }

  const std::string& content(std::size_t index) const {
    const Item& item = items_[index];
    return item.kind == &kCustomCall ? item.custom_input : blocks()[index].content;
  }

  template <class Fill>
  void emit(std::string& events, std::string_view name, const Fill& fill) {
    const std::string type = std::string("response.").append(name);
    const std::string data = json::write_object([&](json::Writer& out) {
      out.field("type", type);
      out.field("sequence_number", next_event_++);
      fill(out);
    });
    http::append_event(events, data, type);
  }

  void emit_response(std::string& events, std::string_view name) {
    emit(events, name, [&](json::Writer& out) { out.key("response").raw(body()); });
  }

  void emit_item(std::string& events, std::string_view name) {
    emit(events, name, [&](json::Writer& out) {
      out.field("output_index", last_index());
      write_item(out.key("item"), last_index());
    });
  }

  void emit_part(std::string& events, std::string_view name) {
    if (!items_.back().kind->has_part) return;
    emit(events, name, [&](json::Writer& out) {
      write_place(out);
      write_part(out.key("part"), last_index());
    });
  }

  void emit_content(std::string& events, std::string_view stage, std::string_view key,
                    std::string_view text) {
    const Item& item = items_.back();
    emit(events, std::string(item.kind->events).append(stage), [&](json::Writer& out) {
      write_place(out);
      out.field(key, text);
      if (item.kind == &kMessage) out.key("logprobs").raw("[]");
      if (key == kFunctionCall.content_key) out.field("name", item.tool.name);
    });
  }

  void write_place(json::Writer& out) const {
    out.field("item_id", items_.back().id);
    out.field("output_index", last_index());
    if (items_.back().kind->has_part) out.field("content_index", 0);
  }

  void write_item(json::Writer& out, std::size_t index) const {
    const Item& item = items_[index];
    const auto object = out.object();
    out.field("type", item.kind->type);
    out.field("id", item.id);
    out.field("status", item.status);
    if (item.kind->has_part) {
      if (item.kind == &kMessage) out.field("role", "assistant");
      if (item.kind == &kReasoning) out.key("summary").raw("[]");
      const auto parts = out.array("content");
      if (!content(index).empty()) write_part(out, index);
      return;
    }
    out.field("call_id", blocks()[index].call_id);
    if (!item.tool.space.empty()) out.field("namespace", item.tool.space);
    out.field("name", item.tool.name);
    out.field(item.kind->content_key, content(index));
  }

  void write_part(json::Writer& out, std::size_t index) const {
    const auto part = out.object();
    out.field("type", items_[index].kind->events);
    out.field("text", content(index));
    if (items_[index].kind != &kMessage) return;
    out.key("annotations").raw("[]");
    out.key("logprobs").raw("[]");
  }

  void write_outcome(json::Writer& out) const {
    out.field("status", status());
    out.key("incomplete_details")
        .raw(status() == "incomplete" ? R"({"reason":"max_output_tokens"})" : "null");
    if (!failure_) {
      out.field("error", nullptr);
      return;
    }
    const auto error = out.object("error");
    out.field("code", failure_code(failure_->fault()));
    out.field("message", failure_->what());
  }

  void write_usage(json::Writer& out) const {
    const Usage usage = generation_.usage();
    const auto counts = out.object("usage");
    out.field("input_tokens", usage.prompt_tokens);
    out.field("output_tokens", usage.completion_tokens);
    out.field("total_tokens", usage.total_tokens());
    {
      const auto input = out.object("input_tokens_details");
      out.field("cached_tokens", usage.cached_tokens);
      out.field("cache_write_tokens", 0);
    }
    const auto output = out.object("output_tokens_details");
    out.field("reasoning_tokens", usage.reasoning_tokens);
  }

  std::string request_id_;
  std::string model_;
  Echo echo_;
  const Generation& generation_;
  std::time_t created_ = std::time(nullptr);
  std::vector<Item> items_;  // one per block
  std::int64_t next_event_ = 0;
  std::optional<RequestError> failure_;
};

}  // namespace

std::unique_ptr<http::ReplyLayout> response_layout(std::string request_id, std::string model,
                                                   Echo echo, const Generation& generation) {
  return std::make_unique<ResponseLayout>(std::move(request_id), std::move(model), std::move(echo),
                                          generation);
}

}  // namespace sluice::server::responses

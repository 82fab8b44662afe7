#include "server/grpc/translate.h"

#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "base/error.h"
#include "server/pipeline.h"
#include "server/validation.h"

namespace sluice::server {
namespace {

namespace protobuf = google::protobuf;

// A newer client may ask for something, such as a schema, that it would be wrong to go without.
// No request type contains itself, which bounds the recursion.
void refuse_unknown_fields(const protobuf::Message& message) {
  const protobuf::Reflection& reflection = *message.GetReflection();
  if (const auto& unknown = reflection.GetUnknownFields(message); !unknown.empty()) {
    throw RequestError(Fault::kInvalid, "",
                       "field {} of {} is not supported by this server; leave it unset",
                       unknown.field(0).number(), std::string(message.GetTypeName()));
  }
  std::vector<const protobuf::FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const protobuf::FieldDescriptor* field : fields) {
    if (field->message_type() == nullptr || field->is_map()) continue;
    if (!field->is_repeated()) {
      refuse_unknown_fields(reflection.GetMessage(message, field));
      continue;
    }
    for (int i = 0; i < reflection.FieldSize(message, field); ++i) {
      refuse_unknown_fields(reflection.GetRepeatedMessage(message, field, i));
    }
  }
}

template <class T>
std::optional<T> if_set(bool is_set, T value) {
  return is_set ? std::optional(value) : std::nullopt;
}

RawTokenIds to_ids(const protobuf::RepeatedField<TokenId>& ids) { return {ids.begin(), ids.end()}; }

Role to_role(v1::Role role, std::size_t index) {
  switch (role) {
    case v1::ROLE_SYSTEM: return Role::kSystem;
    case v1::ROLE_USER: return Role::kUser;
    case v1::ROLE_ASSISTANT: return Role::kAssistant;
    case v1::ROLE_DEVELOPER: return Role::kDeveloper;
    default:
      throw RequestError(Fault::kInvalid, "messages",
                         "messages[{}].role must be ROLE_SYSTEM, ROLE_USER, ROLE_ASSISTANT or "
                         "ROLE_DEVELOPER",
                         index);
  }
}

Conversation to_conversation(const v1::Chat& chat) {
  if (std::cmp_greater(chat.messages_size(), kMaxMessages)) {
    throw RequestError(Fault::kInvalid, "messages", "messages must have 1 to {} messages, not {}",
                       kMaxMessages, chat.messages_size());
  }
  Conversation conversation{
      .add_generation_prompt = chat.has_add_generation_prompt() ? chat.add_generation_prompt()
                                                                : !chat.continue_final_message(),
      .continue_final_message = chat.continue_final_message(),
      .chat_template_kwargs = chat.chat_template_kwargs(),
  };
  for (const v1::ChatMessage& message : chat.messages()) {
    conversation.messages.push_back({.role = to_role(message.role(), conversation.messages.size()),
                                     .parts = {message.content()},
                                     .name = message.name()});
  }
  return conversation;
}

Prompt to_prompt(const v1::Prompt& prompt) {
  if (prompt.has_text()) return prompt.text();
  if (prompt.has_token_ids()) return to_ids(prompt.token_ids().ids());
  if (prompt.has_chat()) return to_conversation(prompt.chat());
  throw RequestError(Fault::kInvalid, "prompt", "prompt must have text, token_ids or chat");
}

std::optional<bool> add_special_tokens(const v1::Prompt& prompt) {
  return if_set(prompt.has_add_special_tokens(), prompt.add_special_tokens());
}

GenerationOptions to_options(const v1::SamplingParams& in) {
  GenerationOptions options{
      .n = in.has_n() ? in.n() : 1,
      .max_tokens = if_set(in.has_max_tokens(), in.max_tokens()),
      .min_tokens = in.min_tokens(),
      .temperature = if_set(in.has_temperature(), in.temperature()),
      .top_p = if_set(in.has_top_p(), in.top_p()),
      .top_k = if_set(in.has_top_k(), in.top_k()),
      .min_p = if_set(in.has_min_p(), in.min_p()),
      .repetition_penalty = if_set(in.has_repetition_penalty(), in.repetition_penalty()),
      .frequency_penalty = in.frequency_penalty(),
      .presence_penalty = in.presence_penalty(),
      .seed = if_set(in.has_seed(), in.seed()),
      .stop = {in.stop().begin(), in.stop().end()},
      .stop_token_ids = to_ids(in.stop_token_ids()),
      .ignore_eos = in.ignore_eos(),
      .include_stop_str_in_output = in.include_stop_str_in_output(),
      .skip_special_tokens = !in.has_skip_special_tokens() || in.skip_special_tokens(),
      .logprobs = if_set(in.has_logprobs(), in.logprobs()),
      .prompt_logprobs = if_set(in.has_prompt_logprobs(), in.prompt_logprobs()),
  };
  for (const auto& [token, bias] : in.logit_bias()) options.logit_bias.push_back({token, bias});
  return options;
}

void write_logprob(const Logprob& logprob, const Pipeline& pipeline, v1::Logprob& out) {
  out.set_token_id(logprob.token);
  out.set_logprob(logprob.value);
  out.set_token_bytes(std::string(pipeline.token_bytes(logprob.token)));
}

void write_scores(std::span<const TokenScore> scores, const Pipeline& pipeline,
                  protobuf::RepeatedPtrField<v1::TokenScore>& out) {
  for (const TokenScore& score : scores) {
    v1::TokenScore& entry = *out.Add();
    write_logprob(score.chosen, pipeline, *entry.mutable_chosen());
    for (const Logprob& other : score.top) write_logprob(other, pipeline, *entry.add_top());
  }
}

void write_choice(const Delta& delta, const Pipeline& pipeline, v1::Choice& out) {
  out.set_index(delta.index);
  out.set_text(delta.text);
  out.mutable_token_ids()->Assign(delta.tokens.begin(), delta.tokens.end());
  write_scores(delta.scores, pipeline, *out.mutable_logprobs());
  if (delta.finish_reason) {
    const bool stopped = delta.finish_reason == FinishReason::kStop;
    out.set_finish_reason(stopped ? v1::FINISH_REASON_STOP : v1::FINISH_REASON_LENGTH);
  }
  if (const auto* text = std::get_if<std::string>(&delta.stop_reason)) out.set_stop_string(*text);
  if (const auto* token = std::get_if<TokenId>(&delta.stop_reason)) out.set_stop_token_id(*token);
}

void write_usage(const Usage& usage, v1::Usage& out) {
  out.set_prompt_tokens(usage.prompt_tokens);
  out.set_completion_tokens(usage.completion_tokens);
  out.set_cached_tokens(usage.cached_tokens);
}

}  // namespace

GenerationRequest to_generation_request(const v1::GenerateRequest& message) {
  refuse_unknown_fields(message);
  GenerationRequest request{
      .model = message.model(),
      .options = to_options(message.sampling()),
      .add_special_tokens = add_special_tokens(message.prompt()),
      .truncate_prompt_tokens =
          if_set(message.has_truncate_prompt_tokens(), message.truncate_prompt_tokens()),
      .priority = message.priority(),
      .cache_salt = message.cache_salt(),
  };
  request.prompts.push_back(to_prompt(message.prompt()));
  return request;
}

ResponseEncoder::ResponseEncoder(const Pipeline& pipeline, std::string id,
                                 bool return_prompt_token_ids)
    : pipeline_(pipeline), id_(std::move(id)), return_prompt_token_ids_(return_prompt_token_ids) {}

v1::GenerateResponse ResponseEncoder::encode(std::span<const Delta> deltas,
                                             const Generation& generation) {
  v1::GenerateResponse response;
  response.set_id(id_);
  response.set_model(pipeline_.model_name());
  if (std::exchange(first_, false)) {
    if (return_prompt_token_ids_) {
      const std::span<const TokenId> prompt = generation.prompt_tokens(0);
      response.mutable_prompt_token_ids()->Assign(prompt.begin(), prompt.end());
    }
    write_scores(deltas.front().prompt_scores, pipeline_, *response.mutable_prompt_logprobs());
  }
  for (const Delta& delta : deltas) write_choice(delta, pipeline_, *response.add_choices());
  if (generation.finished()) write_usage(generation.usage(), *response.mutable_usage());
  return response;
}

v1::TokenizeResponse answer(const Pipeline& pipeline, const v1::TokenizeRequest& request) {
  refuse_unknown_fields(request);
  pipeline.check_model(request.model());
  const std::vector<TokenId> tokens =
      pipeline.tokenize(to_prompt(request.prompt()), add_special_tokens(request.prompt()));
  v1::TokenizeResponse response;
  response.mutable_token_ids()->Assign(tokens.begin(), tokens.end());
  return response;
}

v1::DetokenizeResponse answer(const Pipeline& pipeline, const v1::DetokenizeRequest& request) {
  refuse_unknown_fields(request);
  pipeline.check_model(request.model());
  v1::DetokenizeResponse response;
  response.set_text(
      pipeline.detokenize(to_ids(request.token_ids()), request.skip_special_tokens()));
  return response;
}

v1::ModelInfo answer(const Pipeline& pipeline, const v1::GetModelInfoRequest& request) {
  refuse_unknown_fields(request);
  pipeline.check_model(request.model());
  v1::ModelInfo info;
  info.set_model(pipeline.model_name());
  for (const std::string& name : pipeline.model_names()) info.add_served_model_names(name);
  info.set_max_model_len(pipeline.capacity().max_model_len);
  info.set_vocab_size(pipeline.capacity().vocab_size);
  for (const TokenId id : pipeline.text_model().generation.eos_tokens) info.add_eos_token_ids(id);
  return info;
}

}  // namespace sluice::server

// The input is the body of a request. It is decoded for both routes, and taken as far as tokens.
#include "server/chat/chat_template.h"
#include "server/openai/requests.h"
#include "server/validation.h"
#include "tests/fuzz/fuzzer.h"

namespace sluice::test {
namespace {

using server::GenerationRequest;

constexpr int kContext = 256;

constexpr const char* kTemplate = R"({{ bos_token }}{{ tools | tojson if tools }}{{ extra }}
{%- for message in messages %}<|im_start|>{{ message.role }}
{{ message.reasoning_content }}{{ message.content | trim }}
{%- for call in message.tool_calls %}{{ call.function.name }}{{ call.function.arguments | tojson }}
{%- endfor %}<|im_end|>{% endfor %}{{ '<|im_start|>assistant' if add_generation_prompt }})";

std::vector<TokenId> tokenize(const server::Prompt& prompt, const text::Tokenizer& tokenizer) {
  static const server::ChatTemplate chat_template(kTemplate, {{"bos_token", "<s>"}});
  if (const auto* ids = std::get_if<server::RawTokenIds>(&prompt)) {
    return server::checked_token_ids(*ids, tokenizer.vocab_size(), "prompt");
  }
  if (const auto* text = std::get_if<std::string>(&prompt)) return tokenizer.encode(*text);
  const server::ChatPrompt chat = chat_template.render(std::get<server::Conversation>(prompt));
  return tokenizer.encode(chat.text, {.client_spans = chat.client_spans});
}

void prepare(const GenerationRequest& request) {
  static const auto tokenizer = text::Tokenizer::load("tests/fixtures/models/llama/tokenizer.json");
  server::check_request(request, {.vocab_size = tokenizer.vocab_size(), .max_logprobs = 20});
  server::resolve_sampling(request.options, {}, tokenizer.vocab_size());
  for (const server::Prompt& prompt : request.prompts) {
    std::vector<TokenId> tokens = tokenize(prompt, tokenizer);
    const int max_tokens = server::fit_to_context(tokens, "prompt", request, {}, kContext);
    SLUICE_CHECK(!tokens.empty() && max_tokens >= 0);
    SLUICE_CHECK(std::ssize(tokens) + max_tokens <= kContext);
  }
}

}  // namespace

void fuzz(std::string_view input) {
  may_refuse<RequestError>([&] {
    const server::json::Document body(input);
    for (const auto parse :
         {server::openai::parse_chat_request, server::openai::parse_completion_request}) {
      may_refuse<RequestError>([&] { prepare(parse(body.root()).generation); });
    }
  });
}

}  // namespace sluice::test

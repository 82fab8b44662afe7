#include "cli/chat.h"

#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <iostream>

#include "base/error.h"
#include "cli/cluster.h"
#include "cli/signals.h"
#include "server/pipeline.h"

namespace sluice::cli {
namespace {

void note(std::string_view text) { fmt::print(stderr, "[{}]\n", text); }

// Prints the reply as it comes, and returns as much of it as came before any Ctrl-C.
// Reasoning goes to standard error.
server::Delta stream_reply(server::Pipeline& pipeline, server::GenerationRequest request) {
  const Interruption interruption({SIGINT});
  const auto generation = pipeline.start(std::move(request), Interruption::wake);
  server::Delta reply;
  while (!generation->finished() && !interruption.requested()) {
    interruption.wait();
    for (server::Delta& delta : generation->poll()) {
      std::cerr << delta.reasoning;
      const bool answer_begins = reply.text.empty() && !delta.text.empty();
      if (answer_begins && !(reply.reasoning.empty() && delta.reasoning.empty()))
        std::cerr << "\n\n";
      std::cout << delta.text << std::flush;
      reply.append(std::move(delta));
    }
  }
  std::cout << '\n' << std::flush;
  return reply;
}

class Chat {
 public:
  Chat(server::Pipeline& pipeline, const ChatOptions& options)
      : pipeline_(pipeline), options_(options) {
    clear();
  }

  void clear() {
    history_.messages.clear();
    if (!options_.system.empty()) {
      history_.messages.push_back({.role = server::Role::kSystem, .parts = {options_.system}});
    }
  }

  // A message that is refused leaves the history as it was.
  void say(std::string_view text) {
    server::Conversation next = history_;
    next.messages.push_back({.role = server::Role::kUser, .parts = {std::string(text)}});
    try {
      server::Delta reply = stream_reply(pipeline_, request_for(next));
      if (!reply.finish_reason) note("stopped");
      if (reply.finish_reason == server::FinishReason::kLength) {
        note("cut off by the token limit or the end of the context");
      }
      next.messages.push_back({.role = server::Role::kAssistant,
                               .parts = {std::move(reply.text)},
                               .reasoning = std::move(reply.reasoning)});
      history_ = std::move(next);
    } catch (const RequestError& error) {
      if (error.fault() == Fault::kContextOverflow) {
        note(fmt::format("this does not fit the context of {} tokens; /clear starts over",
                         pipeline_.capacity().max_model_len));
      } else if (error.fault() == Fault::kInvalid) {
        note(error.what());
      } else {
        throw;
      }
    }
  }

 private:
  server::GenerationRequest request_for(const server::Conversation& conversation) const {
    server::GenerationRequest request{.prompts = {conversation}, .options = options_.generation};
    // Near the end of the context, a shorter reply is better than a refusal.
    if (auto& max_tokens = request.options.max_tokens) {
      const auto room = pipeline_.capacity().max_model_len -
                        std::ssize(pipeline_.tokenize(request.prompts.front(), std::nullopt));
      max_tokens = std::min<std::int64_t>(*max_tokens, std::max<std::int64_t>(room, 1));
    }
    return request;
  }

  server::Pipeline& pipeline_;
  const ChatOptions& options_;
  server::Conversation history_;
};

void converse(Chat& chat) {
  const bool interactive = ::isatty(STDIN_FILENO) == 1;
  if (interactive) note("Ctrl-C stops a reply, /clear forgets the conversation, /exit leaves");
  for (std::string line;;) {
    if (interactive) fmt::print(stderr, "\n> ");
    if (!std::getline(std::cin, line)) break;
    const std::string_view input = trim(line);
    if (input == "/exit") return;
    if (input == "/clear") {
      chat.clear();
    } else if (!input.empty()) {
      chat.say(input);
    }
  }
  if (interactive) fmt::print(stderr, "\n");
}

}  // namespace

Flags flags_for(ChatOptions& options) {
  server::GenerationOptions& generation = options.generation;
  const Flags own = {
      {"system", "TEXT", "The system message", text(options.system)},
      {"max-tokens", "N", "The longest reply", integer(generation.max_tokens, 1)},
      {"temperature", "X", "0 is greedy; this and the next four follow the model if unset",
       real(generation.temperature, 0, 2)},
      {"top-p", "X", "Keep the best tokens up to this mass", real(generation.top_p, 0, 1)},
      {"top-k", "N", "Keep this many tokens; 0 keeps all", integer(generation.top_k, -1)},
      {"min-p", "X", "Keep tokens this likely beside the best", real(generation.min_p, 0, 1)},
      {"repetition-penalty", "X", "1 is none", real(generation.repetition_penalty, 0.01, 10)},
      {"frequency-penalty", "X", "0 is none", real(generation.frequency_penalty, -2, 2)},
      {"presence-penalty", "X", "0 is none", real(generation.presence_penalty, -2, 2)},
      {"seed", "N", "Makes replies repeatable", integer(generation.seed, 0, kMaxInt64)},
      log_level_flag(options.log_level),
  };
  return model_flags(options.model) + grouped("Several GPUs", layout_flags(options.model.engine)) +
         grouped("Conversation", own);
}

int run(const ChatOptions& options) {
  log::set_level(options.log_level);
  LoadedModel model = load_model(options.model);
  if (model.text.chat_template.empty()) {
    throw Error("{} has no chat template; give one with --chat-template", options.model.model);
  }
  server::Pipeline pipeline(std::move(model.text), *model.executor,
                            {.model_names = {options.model.model}});
  Chat chat(pipeline, options);
  converse(chat);
  return EXIT_SUCCESS;
}

}  // namespace sluice::cli

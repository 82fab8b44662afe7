#include "server/chat/formats.h"

#include <algorithm>
#include <array>
#include <set>
#include <string>

#include "base/error.h"
#include "server/chat/strings.h"

namespace sluice::server {
namespace {

using enum ToolFormat::Body;

constexpr ParameterTags kDsmlTags{.key_open = "<｜DSML｜parameter name=\"",
                                  .key_close = R"(" string="true">)",
                                  .json_key_close = R"(" string="false">)",
                                  .value_close = "</｜DSML｜parameter>\n"};

constexpr std::array kToolFormats{
    ToolFormat{.name = "hermes",
               .parsers = "hermes granite4 generic",
               .body = kEnvelope,
               .call_open = "<tool_call>\n",
               .call_close = "\n</tool_call>",
               .separator = "\n"},
    ToolFormat{
        .name = "qwen3_coder",
        .parsers = "qwen3_coder qwen3_xml mimo",
        .body = kTags,
        .call_open = "<tool_call>\n",
        .name_open = "<function=",
        .name_close = ">\n",
        .arguments_close = "</function>\n",
        .call_close = "</tool_call>",
        .separator = "\n",
        .tags = {.key_open = "<parameter=", .key_close = ">\n", .value_close = "\n</parameter>\n"}},
    ToolFormat{.name = "glm45",
               .parsers = "glm45 glm47",
               .body = kTags,
               .call_open = "<tool_call>",
               .name_close = "\n",
               .call_close = "</tool_call>",
               .separator = "\n",
               .tags = {.key_open = "<arg_key>",
                        .key_close = "</arg_key>\n",
                        .value_open = "<arg_value>",
                        .value_close = "</arg_value>\n"}},
    ToolFormat{.name = "glm47",
               .parsers = "glm45 glm47",
               .body = kTags,
               .call_open = "<tool_call>",
               .call_close = "</tool_call>",
               .tags = {.key_open = "<arg_key>",
                        .key_close = "</arg_key>",
                        .value_open = "<arg_value>",
                        .value_close = "</arg_value>"}},
    ToolFormat{.name = "minimax_m2",
               .parsers = "minimax_m2",
               .body = kTags,
               .open = "<minimax:tool_call>\n",
               .name_open = "<invoke name=\"",
               .name_close = "\">\n",
               .call_close = "</invoke>\n",
               .close = "</minimax:tool_call>",
               .tags = {.key_open = "<parameter name=\"",
                        .key_close = "\">",
                        .value_close = "</parameter>\n"}},
    ToolFormat{.name = "deepseek_v3",
               .parsers = "deepseek_v3",
               .open = "<｜tool▁calls▁begin｜>",
               .call_open = "<｜tool▁call▁begin｜>",
               .name_open = "function<｜tool▁sep｜>",
               .name_close = "\n```json\n",
               .arguments_close = "\n```",
               .call_close = "<｜tool▁call▁end｜>",
               .separator = "\n",
               .close = "<｜tool▁calls▁end｜>"},
    ToolFormat{.name = "deepseek_v31",
               .parsers = "deepseek_v31",
               .open = "<｜tool▁calls▁begin｜>",
               .call_open = "<｜tool▁call▁begin｜>",
               .name_close = "<｜tool▁sep｜>",
               .call_close = "<｜tool▁call▁end｜>",
               .close = "<｜tool▁calls▁end｜>"},
    ToolFormat{.name = "deepseek_v32",
               .parsers = "deepseek_v32",
               .body = kTags,
               .open = "<｜DSML｜function_calls>\n",
               .name_open = "<｜DSML｜invoke name=\"",
               .name_close = "\">\n",
               .call_close = "</｜DSML｜invoke>\n",
               .close = "</｜DSML｜function_calls>",
               .tags = kDsmlTags},
    ToolFormat{.name = "deepseek_v4",
               .parsers = "deepseek_v4",
               .body = kTags,
               .open = "<｜DSML｜tool_calls>\n",
               .name_open = "<｜DSML｜invoke name=\"",
               .name_close = "\">\n",
               .call_close = "</｜DSML｜invoke>\n",
               .close = "</｜DSML｜tool_calls>",
               .tags = kDsmlTags},
    ToolFormat{.name = "kimi_k2",
               .parsers = "kimi_k2",
               .open = "<|tool_calls_section_begin|>",
               .call_open = "<|tool_call_begin|>",
               .name_open = "functions.",
               .name_close = "<|tool_call_argument_begin|>",
               .call_close = "<|tool_call_end|>",
               .close = "<|tool_calls_section_end|>",
               .numbered = true},
    ToolFormat{.name = "gemma4",
               .parsers = "gemma4",
               .body = kGemma,
               .call_open = "<|tool_call>",
               .name_open = "call:",
               .call_close = "<tool_call|>"},
    ToolFormat{.name = "mistral",
               .parsers = "mistral",
               .call_open = "[TOOL_CALLS]",
               .name_close = "[ARGS]"},
    ToolFormat{.name = "mistral_nemo",
               .parsers = "mistral",
               .body = kEnvelope,
               .open = "[TOOL_CALLS]",
               .separator = ", ",
               .listed = true,
               .with_id = true},
    ToolFormat{.name = "granite",
               .parsers = "granite",
               .body = kEnvelope,
               .open = "<|tool_call|>",
               .separator = ", ",
               .listed = true},
    ToolFormat{.name = "harmony",
               .parsers = "openai",
               .name_open = " to=functions.",
               .name_close = "<|channel|>commentary json<|message|>",
               .channels = true},
    ToolFormat{.name = "llama3_json",
               .parsers = "llama3_json llama4_json",
               .body = kEnvelope,
               .open = "<|python_tag|>",
               .separator = "; ",
               .arguments_key = "parameters",
               .bare = true},
};

constexpr std::array kReasoningFormats{
    ReasoningFormat{.parsers = "openai_gptoss",
                    .sign = "<|channel|>analysis",
                    .open = "<|channel|>analysis<|message|>",
                    .close = harmony::kEnd,
                    .channels = true},
    ReasoningFormat{.parsers = "gemma4",
                    .sign = "<|channel>thought",
                    .open = "<|channel>thought",
                    .close = "<channel|>"},
    ReasoningFormat{
        .parsers = "mistral", .sign = "[/THINK]", .open = "[THINK]", .close = "[/THINK]"},
    ReasoningFormat{.parsers = "granite",
                    .sign = "<response></response>",
                    .open = "<think>",
                    .close = "</think>",
                    .answer_open = "<response>",
                    .answer_close = "</response>"},
    ReasoningFormat{.parsers = "qwen3 deepseek_r1 deepseek_v3 deepseek_v4 glm45 glm47 holo2 "
                               "kimi_k2 mimo minimax_m2 nemotron_v3 olmo3 step3 step3p5",
                    .sign = "think>",  // some spell only one of the two
                    .open = "<think>",
                    .close = "</think>"},
};

std::vector<std::string_view> words(std::string_view text) {
  std::vector<std::string_view> found;
  for (; !text.empty(); text = trim_left(text.substr(found.back().size()))) {
    found.push_back(text.substr(0, text.find(' ')));
  }
  return found;
}

bool goes_by(const auto& format, std::string_view parser) {
  return std::ranges::count(words(format.parsers), parser) > 0;
}

template <class Format>
const Format& find_named(std::span<const Format> formats, std::string_view flag,
                         std::string_view parser) {
  std::set<std::string_view> names;
  for (const Format& format : formats) {
    if (goes_by(format, parser)) return format;
    for (const std::string_view name : words(format.parsers)) names.insert(name);
  }
  std::string known;
  for (const std::string_view name : names) known += fmt::format(" {}", name);
  throw Error("{} {} is not supported; leave it out to follow the chat template, or use one of:{}",
              flag, parser, known);
}

}  // namespace

std::vector<std::string_view> ToolFormat::triggers() const {
  std::vector<std::string_view> markers;
  // Models sometimes leave out the outer ones.
  for (const std::string_view marker : {open, call_open, name_open}) {
    if (marker.starts_with('<') || marker.starts_with('[')) markers.push_back(trim(marker));
  }
  return markers;
}

std::vector<std::string_view> ToolFormat::markers() const {
  std::vector<std::string_view> all{trim_right(tags.value_close)};
  for (const std::string_view marker :
       {open, call_open, name_open, arguments_close, call_close, close, tags.key_open,
        tags.key_close, tags.json_key_close, tags.value_open, tags.value_close}) {
    all.push_back(trim(marker));
  }
  if (body == kGemma) all.push_back(kGemmaQuote);
  std::erase(all, "");
  return all;
}

std::span<const ToolFormat> tool_formats() { return kToolFormats; }

std::span<const ReasoningFormat> reasoning_formats() { return kReasoningFormats; }

const ToolFormat& generic_tool_format() { return kToolFormats.front(); }

const ToolFormat& named_tool_format(std::string_view parser, const ToolFormat* recognized) {
  if (recognized != nullptr && goes_by(*recognized, parser)) return *recognized;
  const auto* namesake = std::ranges::find(kToolFormats, parser, &ToolFormat::name);
  if (namesake != kToolFormats.end()) return *namesake;
  return find_named(tool_formats(), "--tool-call-parser", parser);
}

const ReasoningFormat& named_reasoning_format(std::string_view parser) {
  return find_named(reasoning_formats(), "--reasoning-parser", parser);
}

}  // namespace sluice::server

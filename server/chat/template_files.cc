#include "server/chat/template_files.h"

#include <array>
#include <utility>

#include "base/error.h"
#include "base/saved_file.h"
#include "text/jinja/error.h"
#include "text/jinja/json.h"
#include "text/tokenizer/gguf_tokens.h"
#include "text/utf8.h"

namespace sluice::server {
namespace {

namespace fs = std::filesystem;
namespace jinja = text::jinja;
using jinja::Value;

// Undefined if `object` is no object or lacks the key.
Value member(const Value& object, std::string_view key) {
  const Value* found = object.is_dict() ? object.as_dict().find(Value::string(key)) : nullptr;
  return found != nullptr ? *found : Value();
}

// Undefined if there is no such file.
Value read_object(const fs::path& path) {
  if (!is_present(path)) return {};
  try {
    Value object = jinja::parse_json(read_text_file(path), jinja::Origin::kTemplate);
    if (!object.is_dict()) object.fail_expecting("a JSON object");
    return object;
  } catch (const jinja::TemplateError& error) {
    throw Error("{}: {}", path.string(), error.what());
  }
}

// A token is spelled as a string or as {"content": string, ...}. Earlier entries win.
void add_special_tokens(SpecialTokens& tokens, const Value& object) {
  if (!object.is_dict()) return;
  const jinja::Dict& entries = object.as_dict();
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const std::string_view name = entries.key(i).as_bytes();
    const Value& entry = entries.value(i);
    const Value spelling = entry.is_dict() ? member(entry, "content") : entry;
    if (name.ends_with("_token") && spelling.is_string()) tokens.emplace(name, spelling.as_bytes());
  }
}

SpecialTokens read_special_tokens(const fs::path& folder, const Value& config) {
  SpecialTokens tokens;
  // As in transformers, the older file wins unless the config is of the newer kind.
  if (member(config, "added_tokens_decoder").is_dict()) add_special_tokens(tokens, config);
  add_special_tokens(tokens, read_object(folder / "special_tokens_map.json"));
  add_special_tokens(tokens, config);
  add_special_tokens(tokens, member(config, "extra_special_tokens"));
  add_special_tokens(tokens, member(config, "model_specific_special_tokens"));
  return tokens;
}

TemplateSource read_template(const fs::path& path) {
  return {.text = read_text_file(path), .origin = path.string()};
}

// "chat_template" is one template, or a list of {"name": ..., "template": ...}.
std::optional<TemplateSource> embedded_template(const Value& object, const fs::path& path,
                                                std::string_view name) {
  const Value entry = member(object, "chat_template");
  Value text = name == "default" ? entry : Value();
  if (entry.is_list()) {
    text = {};
    for (const Value& item : entry.as_list().items()) {
      if (equal(member(item, "name"), Value::string(name))) text = member(item, "template");
    }
  }
  if (text.is_absent()) return std::nullopt;
  if (!text.is_string()) {
    throw Error("{}: chat_template must be a string or a list of named templates", path.string());
  }
  return TemplateSource{.text = std::string(text.as_bytes()),
                        .origin = path.string() + ": chat_template"};
}

TemplateSource read_replacement(const std::string& replacement) {
  if (replacement.find("{{") != std::string::npos || replacement.find("{%") != std::string::npos) {
    return {.text = replacement, .origin = "--chat-template"};
  }
  if (!is_present(replacement)) {
    throw Error("--chat-template: {:?} is neither a file nor a Jinja template", replacement);
  }
  return read_template(replacement);
}

std::optional<TemplateSource> embedded_template(const Gguf& file, std::string_view key) {
  if (!file.has(key)) return std::nullopt;
  if (!text::utf8::is_valid(file.text(key))) file.reject(key, "is not UTF-8");
  return TemplateSource{.text = std::string(file.text(key)), .origin = file.origin(key)};
}

SpecialTokens read_special_tokens(const Gguf& file) {
  // "seperator" is GGUF's spelling.
  constexpr std::array kRoles{
      std::pair{"bos", "bos_token"},       std::pair{"eos", "eos_token"},
      std::pair{"unknown", "unk_token"},   std::pair{"padding", "pad_token"},
      std::pair{"seperator", "sep_token"}, std::pair{"mask", "mask_token"}};
  const text::GgufTokens listed(file);
  SpecialTokens tokens;
  for (const auto& [role, name] : kRoles) {
    if (const auto id = listed.find_role(role)) tokens.emplace(name, listed.piece(*id));
  }
  return tokens;
}

}  // namespace

TemplateFiles read_template_files(const fs::path& folder, const std::string& replacement) {
  fs::path holder = folder / "tokenizer_config.json";
  Value object = read_object(holder);
  TemplateFiles files{.special_tokens = read_special_tokens(folder, object)};
  if (!replacement.empty()) {
    files.plain = read_replacement(replacement);
  } else if (const fs::path plain = folder / "chat_template.jinja"; is_present(plain)) {
    files.plain = read_template(plain);
    const fs::path with_tools = folder / "additional_chat_templates" / "tool_use.jinja";
    if (is_present(with_tools)) files.with_tools = read_template(with_tools);
  } else {
    if (member(object, "chat_template").is_absent()) {
      holder = folder / "chat_template.json";
      object = read_object(holder);
    }
    files.plain = embedded_template(object, holder, "default");
    files.with_tools = embedded_template(object, holder, "tool_use");
  }
  return files;
}

TemplateFiles read_template_files(const Gguf& file, const std::string& replacement) {
  TemplateFiles files{.special_tokens = read_special_tokens(file)};
  if (!replacement.empty()) {
    files.plain = read_replacement(replacement);
  } else {
    files.plain = embedded_template(file, "tokenizer.chat_template");
    files.with_tools = embedded_template(file, "tokenizer.chat_template.tool_use");
  }
  return files;
}

}  // namespace sluice::server

#include <array>

#include "base/error.h"
#include "server/excerpt.h"
#include "server/openai/requests.h"

namespace sluice::server::openai {
namespace {

using Kind = OutputFormat::Kind;

struct Spelling {
  std::string_view name;
  Kind kind;
};

constexpr auto kInStructuredOutputs = std::to_array<Spelling>({
    {"json", Kind::kJsonSchema},
    {"json_object", Kind::kJsonObject},
    {"regex", Kind::kRegex},
    {"choice", Kind::kChoice},
    {"grammar", Kind::kGrammar},
    {"structural_tag", Kind::kStructuralTag},
});

// vLLM's before v0.12, and llama.cpp's.
constexpr auto kInBody = std::to_array<Spelling>({
    {"guided_json", Kind::kJsonSchema},
    {"guided_regex", Kind::kRegex},
    {"guided_choice", Kind::kChoice},
    {"guided_grammar", Kind::kGrammar},
    {"structural_tag", Kind::kStructuralTag},
    {"json_schema", Kind::kJsonSchema},
    {"grammar", Kind::kGrammar},
});

// Clients send it as an object, or as a string that holds one.
std::string json_text(const json::Value& field) {
  if (field.is_string()) return field.as<std::string>();
  if (!field.is_object()) field.refuse_type("an object");
  return field.dump();
}

OutputFormat parse_format(const json::Value& field, Kind kind) {
  OutputFormat format{.kind = kind, .field = field.path()};
  switch (kind) {
    case Kind::kText: break;
    case Kind::kJsonObject:
      if (!field.as<bool>()) return {};
      break;
    case Kind::kJsonSchema:
    case Kind::kStructuralTag: format.source = json_text(field); break;
    case Kind::kRegex:
    case Kind::kGrammar:
      field.read(format.source);
      if (format.source.empty()) return {};  // how some clients spell "none"
      break;
    case Kind::kChoice:
      for (std::size_t i = 0; i < field.size(); ++i) {
        format.choices.push_back(field.item(i).as<std::string>());
      }
      break;
  }
  return format;
}

}  // namespace

void set_format(GenerationOptions& options, OutputFormat format) {
  if (format.kind == Kind::kText) return;
  if (options.format.kind != Kind::kText) {
    throw RequestError(Fault::kInvalid, format.field, "{} cannot be used with {}; keep one of them",
                       format.field, options.format.field);
  }
  options.format = std::move(format);
}

void read_structured_outputs(const json::Value& body, GenerationOptions& options) {
  const auto read = [&options](const json::Value& holder, const auto& spellings) {
    for (const auto& [name, kind] : spellings) {
      if (const json::Value field = holder[name]) set_format(options, parse_format(field, kind));
    }
  };
  const json::Value outputs = body["structured_outputs"];
  for (const char* name :
       {"whitespace_pattern", "disable_any_whitespace", "disable_additional_properties"}) {
    refuse_if_used(outputs[name]);
  }
  read(outputs, kInStructuredOutputs);
  if (!outputs.is_blank() && options.format.kind == Kind::kText) {
    outputs.refuse("must have one of json, json_object, regex, choice, grammar and structural_tag");
  }
  read(body, kInBody);
}

OutputFormat parse_json_schema_format(const json::Value& holder) {
  OutputFormat format = parse_format(holder["schema"], Kind::kJsonSchema);
  format.strict = holder["strict"].optional<bool>().value_or(false);
  return format;
}

OutputFormat parse_response_format(const json::Value& field) {
  if (field.is_blank()) return {};
  const auto type = field["type"].as<std::string>();
  if (type == "text") return {};
  if (type == "json_schema") return parse_json_schema_format(field["json_schema"]);
  if (type == "structural_tag") return parse_format(field, Kind::kStructuralTag);
  if (type != "json_object") {
    field["type"].refuse(fmt::format(
        R"("{}" is not supported; use "text", "json_object" or "json_schema")", excerpt(type)));
  }
  if (field["schema"]) return parse_json_schema_format(field);  // as llama.cpp has it
  return {.kind = Kind::kJsonObject, .field = field.path()};
}

}  // namespace sluice::server::openai

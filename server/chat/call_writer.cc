#include "server/chat/call_writer.h"

#include "server/chat/strings.h"
#include "text/jinja/error.h"
#include "text/jinja/json.h"

namespace sluice::server {
namespace {

namespace jinja = text::jinja;
using Body = ToolFormat::Body;
using jinja::Dict;
using jinja::Origin;
using jinja::Text;
using jinja::Value;

template <class... Parts>
void write(Text& out, const Parts&... parts) {
  (out.append(parts), ...);
}

void write_tags(Text& out, const ParameterTags& tags, const Dict& arguments) {
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const Value& value = arguments.value(i);
    const bool announced = !value.is_string() && !tags.json_key_close.empty();
    write(out, tags.key_open, arguments.key(i).as_text(),
          announced ? tags.json_key_close : tags.key_close, tags.value_open,
          value.is_string() ? value.as_text() : jinja::to_json(value), tags.value_close);
  }
}

void write_gemma(Text& out, const Value& value) {
  if (value.is_string()) {
    write(out, kGemmaQuote, value.as_text(), kGemmaQuote);
  } else if (value.is_dict()) {
    const Dict& members = value.as_dict();
    write(out, "{");
    for (std::size_t i = 0; i < members.size(); ++i) {
      write(out, i > 0 ? "," : "", members.key(i).as_text(), ":");
      write_gemma(out, members.value(i));
    }
    write(out, "}");
  } else if (value.is_list()) {
    const std::vector<Value>& items = value.as_list().items();
    write(out, "[");
    for (const Value& item : items) {
      if (&item != items.data()) write(out, ",");
      write_gemma(out, item);
    }
    write(out, "]");
  } else {
    write(out, jinja::to_json(value));
  }
}

void write_arguments(Text& out, const ToolFormat& format, const std::string& json) {
  const Value arguments = parse_arguments(json);
  if (arguments.is_undefined()) {
    write(out, json);
  } else if (format.body == Body::kTags) {
    write_tags(out, format.tags, arguments.as_dict());
  } else if (format.body == Body::kGemma) {
    write_gemma(out, arguments);
  } else {
    write(out, jinja::to_json(arguments));
  }
}

void write_call(Text& out, const ToolFormat& format, const ToolCall& call, std::size_t number) {
  const Text name(call.name, Origin::kClient);
  write(out, format.call_open);
  if (format.body == Body::kEnvelope) {
    write(out, R"({"name": ")", name, R"(", ")", format.arguments_key, R"(": )");
    write_arguments(out, format, call.arguments);
    if (format.with_id) write(out, R"(, "id": ")", Text(call.id, Origin::kClient), "\"");
    write(out, "}");
  } else {
    write(out, format.name_open, name, format.numbered ? fmt::format(":{}", number) : "",
          format.name_close);
    write_arguments(out, format, call.arguments);
  }
  write(out, format.arguments_close, format.call_close);
}

}  // namespace

Value parse_arguments(std::string_view json) {
  if (trim(json).empty()) return Value::dict({});
  try {
    Value parsed = jinja::parse_json(json, Origin::kTemplate);
    if (parsed.is_none()) return Value::dict({});
    if (parsed.is_dict()) return parsed;
  } catch (const jinja::TemplateError&) {
    // Models write broken JSON, and clients replay it as history.
  }
  return {};
}

Text write_calls(const ToolFormat& format, std::span<const ToolCall> calls) {
  Text out;
  write(out, format.bare ? "" : format.open, format.listed ? "[" : "");
  for (std::size_t i = 0; i < calls.size(); ++i) {
    if (i > 0) write(out, format.separator);
    write_call(out, format, calls[i], i);
  }
  write(out, format.listed ? "]" : "", format.close);
  return out;
}

Text write_instructions(const ToolFormat& format, const Value& tools) {
  const ToolCall example{
      .id = "abc123xyz", .name = "TOOL_NAME", .arguments = R"({"PARAMETER_NAME": "VALUE"})"};
  Text out("You can call these tools, each described by one line of JSON:\n\n");
  for (const Value& tool : tools.as_list().items()) {
    write(out, jinja::to_json(*tool.as_dict().find(Value::string("function"))), "\n");
  }
  write(out, "\nTo call a tool, reply in exactly this form and then wait for the result:\n\n",
        write_calls(format, {&example, 1}), "\n\nIf no tool is needed, answer directly.");
  return out;
}

}  // namespace sluice::server

// What an output must look like, as a tree of plain data. Nothing is checked until it is compiled.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace sluice::text::grammar {

inline constexpr int kUnbounded = -1;

// Text that a client wrote in one of the languages below.
struct Source {
  std::string text;
  std::string field;   // where the client put it, for errors
  bool strict = true;  // for a schema: refuse a keyword that cannot be enforced, or else skip it
};

// How a model writes an object's members when it does not write them as JSON. All are markers:
//   before_key KEY before_string RAW-TEXT after_value separator before_key KEY before_other JSON
//   ...
struct ParameterStyle {
  std::string before_key;     // "<parameter="
  std::string before_string;  // ">\n"
  std::string before_other;   // ">\n"
  std::string after_value;    // "\n</parameter>\n"; no string holds it, less its outer whitespace
  std::string separator;
};

struct Description {
  enum class Kind : std::uint8_t {
    kLiteral,
    kMarker,
    kSequence,
    kChoice,
    kRepeat,
    kTextWithout,
    kJson,
    kJsonObject,
    kParameters,
    kRegex,
    kGrammar,
    kStructuralTag,
  };

  Kind kind = Kind::kSequence;
  Source source;
  std::vector<std::string> markers;
  std::vector<Description> parts;
  int min = 0;
  int max = kUnbounded;
};

// Exactly this text, made of ordinary tokens.
Description literal(std::string text);

// The same, but a special token's spelling in it stands for that token. Only a marker can admit a
// special token, so its text must come from a template or a table, never from a client.
Description marker(std::string text);

Description sequence(std::vector<Description> parts);
Description choice(std::vector<Description> parts);
Description repeat(Description part, int min = 0, int max = kUnbounded);
Description optional(Description part);

// Any text, perhaps none, in which none of `markers` is spelled. Follow it with one of them for
// "free text until a trigger".
Description text_without(std::vector<std::string> markers);

// A JSON value that a JSON Schema admits. With a `quote`, which is a marker, keys are bare and
// strings are raw text between two of those.
Description json(Source schema, std::string quote = {});

// The same, but only if it is an object, as a tool's arguments are.
Description json_object(Source schema, std::string quote = {});

// The members of an object that a JSON Schema admits.
Description parameters(Source schema, ParameterStyle style);

// Text that an ECMAScript pattern matches as a whole.
Description regex(Source pattern);

// A grammar in GBNF, from its rule `root`, or in Lark's notation, from its rule `start`.
Description context_free(Source grammar);

// vLLM's `structural_tag`, as JSON text.
Description structural_tag(Source tag);

}  // namespace sluice::text::grammar

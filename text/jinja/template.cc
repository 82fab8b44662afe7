#include "text/jinja/template.h"

#include "text/jinja/interpreter.h"
#include "text/jinja/parser.h"

namespace sluice::text::jinja {

Template::Template(std::string_view source) : program_(parse(source)) {}

Text Template::render(const Dict& variables, const Limits& limits) const {
  const Budget budget(limits);
  const CycleBreaker cycle_breaker;
  Interpreter interpreter(*program_);
  try {
    return interpreter.run(variables);
  } catch (const TemplateError& error) {
    throw TemplateError("line {}: {}", interpreter.line(), error.what());
  }
}

}  // namespace sluice::text::jinja

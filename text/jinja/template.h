// Jinja, as transformers sets it up for chat templates. docs/chat-templates.md lists what differs.
#pragma once

#include <memory>
#include <string_view>

#include "text/jinja/budget.h"
#include "text/jinja/error.h"
#include "text/jinja/text.h"
#include "text/jinja/value.h"

namespace sluice::text::jinja {

namespace ast {
struct Program;
}

// Cheap to copy, and safe to render from several threads at once.
class Template {
 public:
  // Throws a TemplateError.
  explicit Template(std::string_view source);

  // Never changes `variables`. Throws a TemplateError or a RaisedError.
  Text render(const Dict& variables, const Limits& limits = {}) const;

 private:
  std::shared_ptr<const ast::Program> program_;
};

}  // namespace sluice::text::jinja

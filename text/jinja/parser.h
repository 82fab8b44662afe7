#pragma once

#include <memory>
#include <string_view>

#include "text/jinja/ast.h"

namespace sluice::text::jinja {

// Throws a TemplateError that names the line.
std::unique_ptr<ast::Program> parse(std::string_view source);

}  // namespace sluice::text::jinja

#pragma once

#include "base/error.h"

namespace sluice::text::jinja {

// A template that does not parse, fails on its input or passes a limit. By the time it leaves
// Template, the message begins with the line.
class TemplateError : public Error {
 public:
  using Error::Error;
};

// The template called raise_exception(). The message is the template's own.
class RaisedError : public Error {
 public:
  using Error::Error;
};

}  // namespace sluice::text::jinja

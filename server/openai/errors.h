#pragma once

#include <string>

#include "base/error.h"

namespace sluice::server::openai {

// {"error": {"message", "type", "param", "code"}}
std::string error_body(const RequestError& error);

}  // namespace sluice::server::openai

#include "server/openai/errors.h"

#include "server/access/denials.h"
#include "server/json/writer.h"

namespace sluice::server::openai {
namespace {

struct ErrorKind {
  std::string_view type;
  std::string_view code;
};

ErrorKind kind_of(const RequestError& error) {
  if (is<Unauthenticated>(error)) return {"authentication_error", "invalid_api_key"};
  if (is<RateLimited>(error)) return {"rate_limit_error", "rate_limit_exceeded"};
  switch (error.fault()) {
    case Fault::kInvalid: return {"invalid_request_error", ""};
    case Fault::kContextOverflow: return {"invalid_request_error", "context_length_exceeded"};
    case Fault::kNotFound:
      return {"invalid_request_error", error.field() == "model" ? "model_not_found" : ""};
    case Fault::kOverloaded: return {"rate_limit_error", "server_is_overloaded"};
    case Fault::kUnavailable: return {"server_error", "service_unavailable"};
    case Fault::kInternal: break;
  }
  return {"server_error", ""};
}

}  // namespace

std::string error_body(const RequestError& error) {
  const ErrorKind kind = kind_of(error);
  return json::write_object([&](json::Writer& out) {
    const auto details = out.object("error");
    out.field("message", error.what());
    out.field("type", kind.type);
    out.field_or_null("param", error.field());
    out.field_or_null("code", kind.code);
  });
}

}  // namespace sluice::server::openai

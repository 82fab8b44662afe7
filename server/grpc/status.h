#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/status.h>

#include <cstddef>
#include <exception>

#include "base/error.h"
#include "base/log.h"
#include "server/access/denials.h"
#include "server/excerpt.h"

namespace sluice::server {

inline grpc::StatusCode status_code(const RequestError& error) {
  if (is<Unauthenticated>(error)) return grpc::UNAUTHENTICATED;
  switch (error.fault()) {
    case Fault::kInvalid: return grpc::INVALID_ARGUMENT;
    case Fault::kContextOverflow: return grpc::OUT_OF_RANGE;
    case Fault::kNotFound: return grpc::NOT_FOUND;
    case Fault::kOverloaded: return grpc::RESOURCE_EXHAUSTED;
    case Fault::kUnavailable: return grpc::UNAVAILABLE;
    case Fault::kInternal: break;
  }
  return grpc::INTERNAL;
}

// Runs `work`, and turns what it throws into a status. `call`, if any, is told when to retry.
template <class Work>
grpc::Status status_of(grpc::ServerContextBase* call, const Work& work) {
  // The message travels percent-encoded in a trailer, and clients refuse trailers over 8 KB.
  constexpr std::size_t kMaxMessageBytes = 2000;
  try {
    work();
    return grpc::Status::OK;
  } catch (const RequestError& error) {
    if (const auto delay = retry_delay(error); delay && call != nullptr) {
      call->AddTrailingMetadata("grpc-retry-pushback-ms", std::to_string(delay->count()));
    }
    return {status_code(error), excerpt(error.what(), kMaxMessageBytes)};
  } catch (const std::exception& error) {
    log::error("a gRPC call failed: {}", error.what());
    return {grpc::INTERNAL, "internal error; see the server's log"};
  }
}

}  // namespace sluice::server

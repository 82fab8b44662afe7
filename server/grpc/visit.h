// A call's way in and out: its key, its limits and its line in the log.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/server_interceptor.h>

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "server/grpc/status.h"
#include "server/listen_options.h"
#include "server/random.h"
#include "server/request.h"

namespace sluice::server {

inline std::string_view metadata(const grpc::ServerContextBase& context, const char* name) {
  const auto found = context.client_metadata().find(name);
  if (found == context.client_metadata().end()) return {};
  return {found->second.data(), found->second.size()};
}

inline Credentials credentials_of(const grpc::ServerContextBase& context) {
  return {metadata(context, "authorization"), metadata(context, "x-api-key")};
}

// What a server's calls share.
struct Entrance {
  ListenOptions options;
  Quota calls;
};

// For one thread at a time, and only until the call is finished.
class Visit {
 public:
  enum class Kind : std::uint8_t {
    kCall,     // with one request
    kStream,   // of requests, which is not itself charged to its key
    kMessage,  // in such a stream, which outlives a refusal
  };

  Visit(Entrance& entrance, grpc::CallbackServerContext& context, std::string_view method,
        Kind kind = Kind::kCall)
      : entrance_(entrance),
        context_(context),
        method_(method),
        kind_(kind),
        trace_id_(trace_id_of(metadata(context, "traceparent"))) {}

  grpc::Status enter() {
    return attempt([this] {
      const ListenOptions& options = entrance_.options;
      tenant_ = options.gate->identify(credentials_of(context_));
      key_ = options.gate->name_of(tenant_);
      call_ = entrance_.calls.take(options.max_connections);
      if (!call_) {
        throw RequestError(Fault::kUnavailable, "", "the server is at its limit of {} open calls",
                           options.max_connections);
      }
      if (kind_ != Kind::kStream) pass_ = options.gate->admit(tenant_);
    });
  }

  // Runs `work`, unless the client has gone.
  template <class Work>
  grpc::Status attempt(const Work& work) {
    if (context_.IsCancelled()) return grpc::Status::CANCELLED;
    return status_of(kind_ == Kind::kMessage ? nullptr : &context_, work);
  }

  RequestContext request_context() const {
    return {.tenant = tenant_, .id = id_, .trace_id = trace_id_, .arrival = arrival_};
  }

  // Comes before the client is told, or its next call could find this one still counted.
  grpc::Status leave(grpc::Status status) {
    pass_.reset();
    call_.reset();
    if (const ExchangeObserver& observe = entrance_.options.on_exchange) {
      observe({.protocol = Protocol::kGrpc,
               .method = method_,
               .status = status.error_code(),
               .id = id_,
               .trace_id = trace_id_,
               .key = key_,
               .arrival = arrival_});
    }
    return status;
  }

 private:
  Entrance& entrance_;
  grpc::CallbackServerContext& context_;
  std::string_view method_;
  Kind kind_;
  std::string id_ = fmt::format("gen-{:016x}{:016x}", random_bits(), random_bits());
  std::string trace_id_;
  std::chrono::steady_clock::time_point arrival_ = std::chrono::steady_clock::now();

  TenantId tenant_ = 0;
  std::string key_;
  Quota::Place call_;
  Quota::Place pass_;
};

// Reflection is gRPC's own service, and all that an interceptor can do to a call is cancel it.
class ReflectionGuard final : public grpc::experimental::ServerInterceptorFactoryInterface {
 public:
  explicit ReflectionGuard(const Gate& gate) : gate_(gate) {}

  grpc::experimental::Interceptor* CreateServerInterceptor(
      grpc::experimental::ServerRpcInfo* call) override {
    const bool reflects = call->method() != nullptr &&
                          std::string_view(call->method()).starts_with("/grpc.reflection.");
    return reflects ? new KeyCheck(gate_, *call->server_context()) : nullptr;
  }

 private:
  class KeyCheck final : public grpc::experimental::Interceptor {
   public:
    KeyCheck(const Gate& gate, grpc::ServerContextBase& context) : gate_(gate), context_(context) {}

    void Intercept(grpc::experimental::InterceptorBatchMethods* batch) override {
      using grpc::experimental::InterceptionHookPoints;
      if (batch->QueryInterceptionHookPoint(InterceptionHookPoints::POST_RECV_INITIAL_METADATA) &&
          !gate_.find(credentials_of(context_))) {
        context_.TryCancel();
      }
      batch->Proceed();
    }

   private:
    const Gate& gate_;
    grpc::ServerContextBase& context_;
  };

  const Gate& gate_;
};

}  // namespace sluice::server

#include "cli/serve.h"

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <future>

#include "base/error.h"
#include "cli/flags/vllm.h"
#include "cli/ports.h"
#include "cli/signals.h"
#include "engine/parallel/cluster.h"
#include "server/grpc/server.h"
#include "server/http_front_end.h"

namespace sluice::cli {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr bool kGrpcIsBuilt = SLUICE_GRPC;

Setter port_or_off(ServeOptions& options) {
  return [&options](std::string_view value) {
    // Tools that rewrite YAML turn `off` into `false`.
    options.grpc = lowercase(value) != "off" && lowercase(value) != "false";
    if (!options.grpc) return;
    options.grpc_port = parse_integer(value, 0, kMaxPort);
    if (!kGrpcIsBuilt) throw Error("must be off: this binary was built without gRPC");
  };
}

std::optional<int> choose_grpc_port(const ServeOptions& options) {
  if (!kGrpcIsBuilt || !options.grpc) return std::nullopt;
  const int http_port = options.http.port;
  if (http_port == 0) return options.grpc_port.value_or(0);
  const int port = options.grpc_port.value_or(http_port + 1000);
  if (port > kMaxPort)
    throw Error("--port + 1000 is not a port; set --grpc-port to one, or to off");
  if (port == http_port) throw Error("--grpc-port must differ from --port");
  return port;
}

// The listeners. To destroy them is to close every connection.
class FrontEnds {
 public:
  FrontEnds(server::Pipeline& pipeline, const server::http::ServerOptions& http,
            [[maybe_unused]] std::optional<int> grpc_port)
      : http_(server::serve_http(pipeline, http)), addresses_(http_->url()) {
#if SLUICE_GRPC
    if (grpc_port) {
      grpc_.emplace(pipeline, server::GrpcOptions{.host = http.host, .port = *grpc_port});
      addresses_ += " and grpc://" + join_host_port(http.host, grpc_->port());
    }
#endif
  }

  const std::string& addresses() const { return addresses_; }

  // Lets replies that are complete reach their clients.
  void flush() {  // NOLINT(readability-make-member-function-const): it is, without gRPC
#if SLUICE_GRPC
    if (grpc_) grpc_->stop(std::chrono::seconds(1));
#endif
  }

 private:
  std::unique_ptr<server::http::Server> http_;
  std::string addresses_;
#if SLUICE_GRPC
  std::optional<server::GrpcServer> grpc_;
#endif
};

// On any node but the first. It has no front ends, and needs no tokenizer.
int follow(const ModelOptions& model, const engine::parallel::ClusterOptions& cluster) {
  engine::EngineOptions engine = model.engine;
  engine.model_dir = resolve_paths(model).model;
  const Interruption interruption({SIGINT, SIGTERM});
  engine::parallel::follow(engine, cluster, [&] { return interruption.requested(); });
  return EXIT_SUCCESS;
}

}  // namespace

Flags flags_for(ServeOptions& options) {
  server::PipelineOptions& pipeline = options.pipeline;
  const Setter add_name = [&pipeline](std::string_view name) {
    if (name.empty()) throw Error("must not be empty");
    pipeline.model_names.emplace_back(name);
  };
  const Flags own = {
      {"host", "HOST", "The address to listen on (default: 127.0.0.1)", text(options.http.host)},
      {"port", "PORT", "The HTTP port (default: 8000); 0 takes a free one",
       integer(options.http.port, 0, kMaxPort)},
      {"grpc-port", "PORT|off", "The gRPC port (default: --port + 1000)", port_or_off(options)},
      {"served-model-name", "NAME", "What clients call the model (default: MODEL)", add_name, true},
      {"max-num-seqs", "N", "Sequences that run at once (default: fitted)",
       integer(options.model.engine.max_num_seqs, 1, 1 << 16)},
      {"expert-trace", "FILE", "Record each token's experts in a new file",
       text(options.model.engine.expert_trace)},
      {"enable-prefix-caching", "", "Reuse the KV cache of shared prefixes (default: on)",
       toggle(pipeline.step_loop.prefix_caching)},
      {"max-num-queued-reqs", "N", "Requests that may wait (default: 4096)",
       integer(pipeline.step_loop.max_queued_requests, 1)},
      {"max-num-queued-tokens", "N", "Prompt tokens that may wait (default: 16M)",
       integer(pipeline.step_loop.max_queued_tokens, 1, kMaxInt64)},
      {"max-logprobs", "N", "Alternatives that a request may ask for (default: 20)",
       integer(pipeline.max_logprobs, 0)},
      {"allow-special-tokens-in-messages", "", "Let user and tool text spell special tokens",
       toggle(pipeline.allow_special_tokens_in_messages)},
      {"max-body-bytes", "SIZE", "The largest HTTP request (default: 32M)",
       integer(options.http.max_body_bytes, 1, kMaxInt)},
      {"idle-timeout", "SECONDS", "Close a connection with no request (default: 75)",
       seconds(options.http.idle_timeout, 0.001)},
      {"transfer-timeout", "SECONDS", "Drop a client that stops sending or reading (default: 60)",
       seconds(options.http.transfer_timeout, 0.001)},
      {"stall-timeout", "SECONDS", "Fail /health when no layer completes (default: 60)",
       seconds(pipeline.step_loop.stall_timeout, 0.001)},
      {"shutdown-timeout", "SECONDS", "How long requests may finish after SIGTERM (default: 25)",
       seconds(options.shutdown_timeout, 0)},
      log_level_flag(options.log_level),
  };
  return model_flags(options.model) + layout_flags(options.model.engine) + own +
         node_flags(options.nodes) + fixed_vllm_flags();
}

int run(const ServeOptions& options) {
  const Clock::time_point started = Clock::now();
  log::set_level(options.log_level);
  std::signal(SIGPIPE, SIG_IGN);  // a log reader that goes away must not stop the server

  ModelOptions model_options = options.model;
  engine::parallel::ClusterOptions cluster = resolve(options.nodes, model_options.engine.layout);
  if (cluster.node > 0) return follow(model_options, cluster);
  if (model_options.engine.layout.nodes > 1) {
    check_can_listen(cluster.listen_host, cluster.leader_port, "--master-port", "--master-addr");
  }
  std::atomic<bool> a_node_is_leaving = false;
  cluster.on_leave = [&a_node_is_leaving] {
    a_node_is_leaving = true;
    Interruption::wake();
  };

  const std::optional<int> grpc_port = choose_grpc_port(options);
  check_can_listen(options.http.host, options.http.port, "--port");
  if (grpc_port) check_can_listen(options.http.host, *grpc_port, "--grpc-port");
  LoadedModel model = load_model(model_options, cluster);

  std::promise<std::string> failure;
  server::PipelineOptions pipeline_options = options.pipeline;
  if (pipeline_options.model_names.empty()) pipeline_options.model_names = {options.model.model};
  pipeline_options.step_loop.on_failure = [&failure](const std::string& cause) {
    failure.set_value(cause);
    Interruption::wake();
  };
  std::future<std::string> cause = failure.get_future();

  const Interruption interruption({SIGINT, SIGTERM});
  server::Pipeline pipeline(std::move(model.text), *model.executor, std::move(pipeline_options));
  FrontEnds front_ends(pipeline, options.http, grpc_port);
  log::info("ready after {:.2f} s: serving {} at {}", Seconds(Clock::now() - started).count(),
            pipeline.model_name(), front_ends.addresses());

  interruption.wait();
  const bool graceful = interruption.requested() || a_node_is_leaving;
  if (graceful) {
    log::info("shutting down: requests have {:g} s to finish; a second signal exits at once",
              Seconds(options.shutdown_timeout).count());
  }
  pipeline.drain(graceful ? options.shutdown_timeout : std::chrono::seconds(0));
  front_ends.flush();
  if (cause.wait_for(Seconds(0)) == std::future_status::ready) {
    throw Error("the engine failed: {}", cause.get());
  }
  return EXIT_SUCCESS;
}

}  // namespace sluice::cli

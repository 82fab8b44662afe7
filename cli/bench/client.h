#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "cli/bench/protocol.h"

namespace sluice::cli::bench {

struct Target {
  std::string url;  // with or without /v1
  std::string api_key;
  std::chrono::milliseconds timeout = std::chrono::hours(1);
};

// Runs any number of streams on the calling thread, which sleeps between events: the server under
// test often has the same cores.
class Client {
 public:
  explicit Client(const Target& target);
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client();

  // Asks the server which models it has. Throws Error.
  std::string first_model() const;

  // Sends each job at its arrival, or once fewer than `concurrency` are in flight. Returns the
  // outcomes of those that ended before `stop` said so.
  std::vector<Outcome> send(std::span<const Job> jobs, const RequestStyle& style, int concurrency,
                            const std::function<bool()>& stop);

 private:
  struct Session;
  std::unique_ptr<Session> session_;
};

}  // namespace sluice::cli::bench

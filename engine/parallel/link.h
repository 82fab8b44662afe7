// A connection between the leader and another node. grpc/ implements it; a build without gRPC gets
// absent.cc.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "engine/parallel/messages.h"

namespace sluice::engine::parallel {

class Link {
 public:
  virtual ~Link() = default;

  // The other end's IP address.
  virtual std::string peer() const = 0;

  // Queues a message and never waits, even for a frozen peer. Any thread.
  virtual void send(Message message) = 0;

  // Waits for a message; there is none once the link has closed. Throws Error for one that makes no
  // sense. One thread.
  virtual std::optional<Message> receive() = 0;

  // Drops what is queued and ends a receive(). Any thread.
  virtual void close() = 0;
};

// To destroy it is to give its links a moment to end, close them, and wait for their handlers.
class Listener {
 public:
  virtual ~Listener() = default;
};

// Calls the handler for each connection, on a thread of its own. Throws Error.
std::unique_ptr<Listener> listen(const std::string& host, int port,
                                 const std::function<void(Link&)>& handler);

// Tries until it connects. Between tries it asks `keep_trying`, and returns null if told not to.
std::unique_ptr<Link> dial(const std::string& host, int port,
                           const std::function<bool()>& keep_trying);

}  // namespace sluice::engine::parallel

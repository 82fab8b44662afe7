// Carries a Generation to an HTTP client, as events or as one body, in any protocol's layout.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/error.h"
#include "server/generation.h"
#include "server/http/message.h"
#include "server/request.h"

namespace sluice::server::http {

// How one protocol writes one reply. A stream is open(), add() for each delta, and then close() or
// fail(). An unstreamed reply is one call of whole().
class ReplyLayout {
 public:
  virtual ~ReplyLayout() = default;

  virtual void open(std::string& /*events*/) {}  // at once, before there is a token
  virtual void add(const Delta& delta, std::string& events) = 0;
  virtual void close(std::string& events) = 0;
  virtual void fail(const RequestError& error, std::string& events) = 0;
  // See EventStream::ping().
  virtual void ping(std::string& /*events*/) {}

  virtual std::string whole(std::span<const Delta> choices) = 0;
};

// `layout` may refer to `generation`, which outlives it.
Reply generated_reply(std::unique_ptr<Generation> generation, std::unique_ptr<ReplyLayout> layout,
                      bool stream);

// For a route that never streams. `write` runs on a worker, and may refer to `generation`.
using BodyWriter = std::function<std::string(std::span<const Delta> choices)>;
Reply whole_reply(std::unique_ptr<Generation> generation, BodyWriter write);

// `data` is one line. Without a name there is no "event:" line, which some clients cannot read.
void append_event(std::string& events, std::string_view data, std::string_view name = {});

// Says who asks, when, and under which ids.
void stamp(RequestContext& context, const Request& request);

// The pipeline has one name for each field. This gives an error about `ours`, or about a part of
// it, the name that the client used. Any other error comes back as it is.
RequestError renamed(const RequestError& error, std::string_view ours, std::string_view theirs);

}  // namespace sluice::server::http

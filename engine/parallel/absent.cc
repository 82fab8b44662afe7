// Stands in for grpc/ in a build without gRPC.
#include "base/error.h"
#include "engine/parallel/link.h"

namespace sluice::engine::parallel {
namespace {

[[noreturn]] void refuse() {
  throw Error("--nnodes must be 1: this binary was built without gRPC");
}

}  // namespace

std::unique_ptr<Listener> listen(const std::string& /*host*/, int /*port*/,
                                 const std::function<void(Link&)>& /*handler*/) {
  refuse();
}

std::unique_ptr<Link> dial(const std::string& /*host*/, int /*port*/,
                           const std::function<bool()>& /*keep_trying*/) {
  refuse();
}

}  // namespace sluice::engine::parallel

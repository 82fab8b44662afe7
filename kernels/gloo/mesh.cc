#include "kernels/gloo/mesh.h"

#include <gloo/rendezvous/context.h>
#include <gloo/transport/tcp/device.h>
#include <gloo/transport/unbound_buffer.h>

#include <csignal>
#include <mutex>
#include <optional>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/function_ref.h"

namespace sluice::kernels::gloo {
namespace {

constexpr std::uint64_t kSlot = 0;
constexpr std::chrono::milliseconds kForever = std::chrono::years(10);
constexpr const char* kAborted = "the exchange between ranks was aborted";

class Store final : public ::gloo::rendezvous::Store {
 public:
  explicit Store(Rendezvous& rendezvous) : rendezvous_(rendezvous) {}

  void set(const std::string& key, const std::vector<char>& value) override {
    rendezvous_.set("gloo/" + key, {value.begin(), value.end()});
  }

  std::vector<char> get(const std::string& key) override {
    const std::string value = rendezvous_.get("gloo/" + key);
    return {value.begin(), value.end()};
  }

  using ::gloo::rendezvous::Store::wait;
  void wait(const std::vector<std::string>& keys) override {
    for (const std::string& key : keys) get(key);
  }

 private:
  Rendezvous& rendezvous_;
};

// Gloo's messages start with a place in its source, in brackets.
std::string_view reason_of(const std::exception& error) {
  const std::string_view text = error.what();
  const std::size_t end = text.starts_with('[') ? text.find("] ") : std::string_view::npos;
  return end == std::string_view::npos ? text : text.substr(end + 2);
}

struct Transfer {
  std::unique_ptr<::gloo::transport::UnboundBuffer> buffer;
  int rank;
  bool outgoing;
};

}  // namespace

struct Mesh::State {
  State(int rank, int ranks) : context(rank, ranks) {}

  void start(int rank, void* data, std::size_t bytes, bool outgoing) {
    if (bytes == 0) return;
    attempt(rank, [&] {
      const std::lock_guard lock(mutex);
      if (failure) return false;
      transfers.push_back({context.createUnboundBuffer(data, bytes), rank, outgoing});
      ::gloo::transport::UnboundBuffer& buffer = *transfers.back().buffer;
      outgoing ? buffer.send(rank, kSlot) : buffer.recv(rank, kSlot);
      return true;
    });
  }

  // `call` returns false if it was aborted.
  void attempt(int rank, FunctionRef<bool()> call) {
    std::string reason = kAborted;
    try {
      if (call()) return;
    } catch (const std::exception& error) {
      reason = fmt::format("lost the connection to rank {}: {}", rank, reason_of(error));
    }
    const std::lock_guard lock(mutex);
    if (!failure) failure = reason;
    context.closeConnections();  // so that ranks which wait for this one fail too
    transfers.clear();
    throw Error("{}", *failure);
  }

  ::gloo::rendezvous::Context context;
  std::mutex mutex;  // against abort(), the only call from another thread
  std::vector<Transfer> transfers;
  std::optional<std::string> failure;
};

Mesh::Mesh(const Membership& membership, Rendezvous& rendezvous)
    : state_(std::make_unique<State>(membership.stage * membership.shards + membership.shard,
                                     membership.stages * membership.shards)) {
  std::signal(SIGPIPE, SIG_IGN);  // Gloo writes to its sockets without MSG_NOSIGNAL
  state_->transfers.reserve(2 * membership.shards);
  state_->context.setTimeout(membership.connect_timeout);
  try {
    Store store(rendezvous);
    auto device = ::gloo::transport::tcp::CreateDevice(membership.address.c_str());
    state_->context.connectFullMesh(store, device);
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    throw Error("Gloo cannot connect {} to the other ranks: {}", membership.address,
                reason_of(error));
  }
}

Mesh::~Mesh() = default;

void Mesh::send(int rank, std::span<const std::byte> bytes) {
  state_->start(rank, const_cast<std::byte*>(bytes.data()), bytes.size(), true);
}

void Mesh::receive(int rank, std::span<std::byte> bytes) {
  state_->start(rank, bytes.data(), bytes.size(), false);
}

void Mesh::wait() {
  for (const Transfer& transfer : state_->transfers) {
    state_->attempt(transfer.rank, [&] {
      return transfer.outgoing ? transfer.buffer->waitSend(kForever)
                               : transfer.buffer->waitRecv(kForever);
    });
  }
  const std::lock_guard lock(state_->mutex);
  state_->transfers.clear();
}

void Mesh::abort() noexcept {
  const std::lock_guard lock(state_->mutex);
  if (!state_->failure) state_->failure = kAborted;
  for (const Transfer& transfer : state_->transfers) {
    transfer.outgoing ? transfer.buffer->abortWaitSend() : transfer.buffer->abortWaitRecv();
  }
}

}  // namespace sluice::kernels::gloo

#include "kernels/cuda/runtime/step.h"

#include <array>
#include <atomic>
#include <optional>
#include <utility>
#include <vector>

#include "base/error.h"
#include "kernels/cuda/runtime/graph_cache.h"
#include "kernels/cuda/runtime/handles.h"
#include "kernels/cuda/runtime/memory.h"

namespace sluice::kernels::cuda {
namespace {

constexpr std::size_t kAlignment = 16;
constexpr std::size_t kCounterBytes = Step::kCounters * sizeof(unsigned);

// A step that is not a graph is cut into this many stretches, each of which is a heartbeat.
constexpr std::size_t kStretches = 8;

// Needs are one operation's. With this much, only a step of huge penalty lists or scores is split.
std::size_t room_for(std::size_t one_operation) {
  return round_up<std::size_t>(2 * one_operation + (2 << 20), 256);
}

// Pinned host memory, and device memory of the same size.
struct Mirror {
  explicit Mirror(std::size_t bytes)
      : host(allocate_pinned(bytes)), device(allocate_on_device(bytes)) {}

  void upload(std::size_t offset, std::size_t bytes, cudaStream_t stream) const {
    if (bytes == 0) return;
    check(cudaMemcpyAsync(device.data() + offset, host.data() + offset, bytes,
                          cudaMemcpyHostToDevice, stream),
          "upload a step");
  }

  void download(std::size_t bytes, cudaStream_t stream) const {
    if (bytes == 0) return;
    check(cudaMemcpyAsync(host.data(), device.data(), bytes, cudaMemcpyDeviceToHost, stream),
          "download a step's results");
  }

  Buffer host;
  Buffer device;
};

struct Result {
  std::size_t offset;
  std::span<std::byte> out;
};

struct Memo {
  const void* key;
  std::int64_t variant;
  std::size_t offset;  // of its value
};

// How far recording has come. Everything grows at its end, so this is all it takes to go back.
struct Mark {
  std::size_t fixed_bytes = 0;
  std::size_t ragged_bytes = 0;
  std::size_t result_bytes = 0;
  std::size_t results = 0;
  std::size_t memos = 0;
  std::size_t memo_bytes = 0;
  std::size_t launches = 0;
};

}  // namespace

struct Step::State {
  State(const Needs& needs, bool use_graphs)
      : middle(room_for(needs.staged_bytes)),
        staged(2 * middle),
        returned(room_for(needs.result_bytes)),
        scratch(allocate_on_device(needs.scratch_bytes)),
        counters(allocate_on_device(kCounterBytes)) {
    if (use_graphs) graphs.emplace();
    std::ranges::generate(stretch_ends, make_event);
    check(cudaMemsetAsync(counters.data(), 0, kCounterBytes, stream.get()), "clear memory");
    check(cudaStreamSynchronize(stream.get()), "clear memory");
  }

  Mark mark(const LaunchList& launches) const {
    return {fixed_bytes,  ragged_bytes,       result_bytes,   results.size(),
            memos.size(), memo_values.size(), launches.size()};
  }

  void go_back(const Mark& to, LaunchList& launches) {
    fixed_bytes = to.fixed_bytes;
    ragged_bytes = to.ragged_bytes;
    result_bytes = to.result_bytes;
    results.resize(to.results);
    memos.resize(to.memos);
    memo_values.resize(to.memo_bytes);
    launches.truncate(to.launches);
    std::erase_if(uncaptured, [&](std::size_t index) { return index >= to.launches; });
  }

  void launch_graphs(LaunchList& launches) {
    std::size_t first = 0;
    for (const std::size_t index : uncaptured) {
      graphs->launch(launches, first, index, stream.get());
      first = index + 1;
      launches.enqueue(index, first, stream.get());
    }
    graphs->launch(launches, first, launches.size(), stream.get());
  }

  void execute(LaunchList& launches, bool decode) {
    staged.upload(middle - fixed_bytes, fixed_bytes + ragged_bytes, stream.get());
    const bool replay = decode && graphs;
    const std::size_t stretches = replay ? 0 : std::min(kStretches, launches.size());
    if (replay) launch_graphs(launches);
    for (std::size_t i = 0; i < stretches; ++i) {
      launches.enqueue(i * launches.size() / stretches, (i + 1) * launches.size() / stretches,
                       stream.get());
      check(cudaEventRecord(stretch_ends[i].get(), stream.get()), "record an event");
    }
    returned.download(result_bytes, stream.get());

    for (std::size_t i = 0; i < stretches; ++i) {
      check(cudaEventSynchronize(stretch_ends[i].get()), "run a step");
      beats.fetch_add(1, std::memory_order_relaxed);
    }
    check(cudaStreamSynchronize(stream.get()), "run a step");
    beats.fetch_add(1, std::memory_order_relaxed);
    for (const auto& [offset, out] : results) {
      std::copy_n(returned.host.data() + offset, out.size(), out.begin());
    }
  }

  // Fixed pieces are staged downwards from the middle and ragged ones upwards. So neither moves the
  // other's addresses, and one copy takes both.
  std::size_t middle;
  Mirror staged;
  std::size_t fixed_bytes = 0;
  std::size_t ragged_bytes = 0;

  Mirror returned;
  std::size_t result_bytes = 0;
  std::vector<Result> results;

  std::vector<Memo> memos;
  std::vector<std::byte> memo_values;

  Buffer scratch;
  Buffer counters;
  Stream stream = make_stream();
  std::array<Event, kStretches> stretch_ends;
  std::optional<GraphCache> graphs;
  std::vector<std::size_t> uncaptured;  // places in the launch list
  std::atomic<std::uint64_t> beats = 0;
};

int row_bucket(int rows) {
  for (const int bucket : {1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128}) {
    if (rows <= bucket) return bucket;
  }
  return round_up(rows, 64);
}

Step::Step(Traits traits, const Needs& needs, bool graphs)
    : traits_(std::move(traits)), state_(std::make_unique<State>(needs, graphs)) {}

Step::~Step() = default;

std::size_t Step::device_bytes(const Needs& needs) {
  return 2 * room_for(needs.staged_bytes) + room_for(needs.result_bytes) + needs.scratch_bytes +
         kCounterBytes;
}

void Step::finish() {
  const StepKind kind = std::exchange(kind_, {});
  try {
    if (launches_.size() > 0) state_->execute(launches_, kind.decode);
  } catch (...) {
    // What was enqueued may still be using buffers that unwinding is about to free.
    check_release(cudaStreamSynchronize(state_->stream.get()));
    state_->go_back({}, launches_);
    throw;
  }
  state_->go_back({}, launches_);
}

void Step::forget() {
  state_->go_back({}, launches_);
  if (state_->graphs) state_->graphs->clear();
}

std::uint64_t Step::heartbeat() const { return state_->beats.load(std::memory_order_relaxed); }

Rows Step::rows(int count) {
  const int* on_device = once(this, count, [&] {
    const Staged<int> staged = stage<int>(1);
    staged.host[0] = count;
    return staged.device;
  });
  return {on_device, kind_.decode ? row_bucket(count) : count};
}

std::span<std::byte> Step::scratch() const {
  return {state_->scratch.data(), state_->scratch.size()};
}

unsigned* Step::counters() const { return state_->counters.data<unsigned>(); }

bool Step::try_to(FunctionRef<void()> record) {
  const Mark before = state_->mark(launches_);
  try {
    record();
    return true;
  } catch (const Full&) {
    state_->go_back(before, launches_);
    return false;
  }
}

Staged<std::byte> Step::stage_bytes(std::size_t bytes, Side side) {
  State& state = *state_;
  const std::size_t padded = round_up(bytes, kAlignment);
  std::size_t& used = side == Side::kFixed ? state.fixed_bytes : state.ragged_bytes;
  if (padded > state.middle - used) throw Full();
  const std::size_t offset =
      side == Side::kFixed ? state.middle - used - padded : state.middle + used;
  used += padded;
  std::memset(state.staged.host.data() + offset, 0, padded);
  return {{state.staged.host.data() + offset, bytes}, state.staged.device.data() + offset};
}

std::byte* Step::result_bytes(std::span<std::byte> out) {
  State& state = *state_;
  const std::size_t offset = state.result_bytes;
  const std::size_t padded = round_up(out.size(), kAlignment);
  if (padded > state.returned.device.size() - offset) throw Full();
  state.result_bytes += padded;
  if (!out.empty()) state.results.push_back({offset, out});
  return state.returned.device.data() + offset;
}

void Step::leave_next_uncaptured() { state_->uncaptured.push_back(launches_.size()); }

bool Step::recall(const void* key, std::int64_t variant, std::span<std::byte> value) const {
  const auto memo = std::ranges::find_if(
      state_->memos, [&](const Memo& each) { return each.key == key && each.variant == variant; });
  if (memo == state_->memos.end()) return false;
  SLUICE_CHECK(memo->offset + value.size() <= state_->memo_values.size());
  std::copy_n(&state_->memo_values[memo->offset], value.size(), value.begin());
  return true;
}

void Step::remember(const void* key, std::int64_t variant, std::span<const std::byte> value) {
  state_->memos.push_back({key, variant, state_->memo_values.size()});
  state_->memo_values.insert(state_->memo_values.end(), value.begin(), value.end());
}

}  // namespace sluice::kernels::cuda

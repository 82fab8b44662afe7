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

// One to record into, while the end of one plan and the start of the next are in flight.
constexpr std::size_t kFrames = 3;

// Needs are one operation's. With this much, only a step of huge penalty lists or scores is split.
std::size_t room_for(std::size_t one_operation) {
  return round_up<std::size_t>(2 * one_operation + (2 << 20), 256);
}

struct Result {
  std::size_t offset;
  std::span<std::byte> out;
};

// The host's side of a step, which is busy until the step is over. The device's side needs no such
// copies, because the stream orders its uses.
struct Frame {
  Frame(std::size_t staged_bytes, std::size_t returned_bytes)
      : staged(allocate_pinned(staged_bytes)), returned(allocate_pinned(returned_bytes)) {
    std::ranges::generate(milestones, make_event);
  }

  Buffer staged;
  Buffer returned;
  std::vector<Result> results;
  std::array<Event, kStretches + 1> milestones;
  std::size_t milestones_used = 0;
};

struct Copy {
  void* to;
  const void* from;
  std::size_t bytes;
};

void enqueue_copy(const Copy& copy, cudaMemcpyKind kind, cudaStream_t stream) {
  if (copy.bytes == 0) return;
  check(cudaMemcpyAsync(copy.to, copy.from, copy.bytes, kind, stream), "copy a step's data");
}

void enqueue_device_copy(const Copy& copy, cudaStream_t stream) {
  enqueue_copy(copy, cudaMemcpyDeviceToDevice, stream);
}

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
        staged(allocate_on_device(2 * middle)),
        returned(allocate_on_device(room_for(needs.result_bytes))),
        scratch(allocate_on_device(needs.scratch_bytes)),
        counters(allocate_on_device(kCounterBytes)) {
    if (use_graphs) graphs.emplace();
    while (frames.size() < kFrames) frames.emplace_back(staged.size(), returned.size());
    check(cudaMemsetAsync(counters.data(), 0, kCounterBytes, stream.get()), "clear memory");
    check(cudaStreamSynchronize(stream.get()), "clear memory");
  }

  Frame& frame() { return frames[submitted % kFrames]; }

  Mark mark(const LaunchList& launches) {
    return {fixed_bytes,  ragged_bytes,       result_bytes,   frame().results.size(),
            memos.size(), memo_values.size(), launches.size()};
  }

  void go_back(const Mark& to, LaunchList& launches) {
    fixed_bytes = to.fixed_bytes;
    ragged_bytes = to.ragged_bytes;
    result_bytes = to.result_bytes;
    frame().results.resize(to.results);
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

  void enqueue(LaunchList& launches, bool decode) {
    Frame& own = frame();
    const auto mark_milestone = [&] {
      check(cudaEventRecord(own.milestones[own.milestones_used++].get(), stream.get()),
            "record an event");
    };
    const std::size_t first = middle - fixed_bytes;
    enqueue_copy({staged.data() + first, own.staged.data() + first, fixed_bytes + ragged_bytes},
                 cudaMemcpyHostToDevice, stream.get());
    const bool replay = decode && graphs;
    const std::size_t stretches = replay ? 0 : std::min(kStretches, launches.size());
    if (replay) launch_graphs(launches);
    own.milestones_used = 0;
    for (std::size_t i = 0; i < stretches; ++i) {
      launches.enqueue(i * launches.size() / stretches, (i + 1) * launches.size() / stretches,
                       stream.get());
      mark_milestone();
    }
    enqueue_copy({own.returned.data(), returned.data(), result_bytes}, cudaMemcpyDeviceToHost,
                 stream.get());
    mark_milestone();
    ++submitted;
  }

  void await(StepTicket ticket) {
    for (; awaited < ticket; ++awaited) {
      Frame& oldest = frames[awaited % kFrames];
      for (const Event& milestone : std::span(oldest.milestones).first(oldest.milestones_used)) {
        check(cudaEventSynchronize(milestone.get()), "run a step");
        beats.fetch_add(1, std::memory_order_relaxed);
      }
      for (const auto& [offset, out] : oldest.results) {
        std::copy_n(oldest.returned.data() + offset, out.size(), out.begin());
      }
    }
  }

  // Fixed pieces are staged downwards from the middle and ragged ones upwards. So neither moves the
  // other's addresses, and one copy takes both.
  std::size_t middle;
  Buffer staged;
  std::size_t fixed_bytes = 0;
  std::size_t ragged_bytes = 0;

  Buffer returned;
  std::size_t result_bytes = 0;

  std::vector<Frame> frames;  // a ring
  StepTicket submitted = 0;
  StepTicket awaited = 0;

  std::vector<Memo> memos;
  std::vector<std::byte> memo_values;

  Buffer scratch;
  Buffer counters;
  Stream stream = make_stream();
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

StepTicket Step::submit() {
  State& state = *state_;
  const StepKind kind = std::exchange(kind_, {});
  or_abandon([&] {
    if (launches_.size() > 0) state.enqueue(launches_, kind.decode);
    if (state.submitted - state.awaited == kFrames) state.await(state.awaited + 1);
  });
  state.go_back({}, launches_);
  return state.submitted;
}

void Step::await(StepTicket ticket) {
  or_abandon([&] { state_->await(ticket); });
}

void Step::or_abandon(FunctionRef<void()> action) {
  try {
    action();
  } catch (...) {
    // What was enqueued may still be using buffers that unwinding is about to free.
    check_release(cudaStreamSynchronize(state_->stream.get()));
    forget();
    throw;
  }
}

void Step::forget() {
  state_->awaited = state_->submitted;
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
  std::byte* const host = state.frame().staged.data() + offset;
  std::memset(host, 0, padded);
  return {{host, bytes}, state.staged.data() + offset};
}

std::byte* Step::result_bytes(std::span<std::byte> out) {
  State& state = *state_;
  const std::size_t offset = state.result_bytes;
  const std::size_t padded = round_up(out.size(), kAlignment);
  if (padded > state.returned.size() - offset) throw Full();
  state.result_bytes += padded;
  if (!out.empty()) state.frame().results.push_back({offset, out});
  return state.returned.data() + offset;
}

// Its size changes from step to step, so a graph that held it would seldom be replayed.
void Step::download(const void* from, std::span<std::byte> out) {
  call_uncaptured<enqueue_device_copy>(Copy{result_bytes(out), from, out.size()});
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

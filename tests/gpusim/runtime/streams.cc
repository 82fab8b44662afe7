#include "tests/gpusim/runtime/streams.h"

#include <ranges>
#include <set>
#include <utility>

#include "tests/gpusim/order.h"

namespace sim {
namespace {

bool is_pending(const WorkPtr& work) { return work != nullptr && !work->done; }

bool all_lead_to(const Graph& graph, const WorkPtr& last) {
  std::set<WorkPtr> reached{last};
  for (const WorkPtr& work : graph | std::views::reverse) {
    if (reached.contains(work)) {
      reached.insert(work->after.begin(), work->after.end());
    } else if (work->action) {
      return false;
    }
  }
  return true;
}

// One thread at a time runs a device's work.
class Turn {
 public:
  explicit Turn(int device) : busy_(runtime().devices[device].busy) {
    runtime().changed.wait(runtime().mutex, [&] { return !busy_; });
    busy_ = true;
  }
  ~Turn() {
    busy_ = false;
    runtime().changed.notify_all();
  }

 private:
  bool& busy_;
};

}  // namespace

Streams& streams() {
  static auto* const state = new Streams;
  return *state;
}

Stream& Streams::find(cudaStream_t handle) {
  require(handle != cudaStreamPerThread, cudaErrorNotSupported,
          "per-thread default streams are not simulated");
  if (handle != nullptr && handle != cudaStreamLegacy) return created[handle];
  const int device = this_thread().device;
  return defaults_.try_emplace(device, Stream{.device = device, .is_default = true}).first->second;
}

void Streams::destroy(cudaStream_t handle) {
  Stream& stream = created[handle];
  if (stream.capture) stream.capture->invalidated = true;
  std::erase_if(destroyed_, [](const Stream& old) { return !is_pending(old.tail); });
  destroyed_.push_back(stream);
  created.remove(handle);
}

void Streams::order_with_default(const Stream& stream, std::vector<WorkPtr>& after) {
  if (!stream.is_default) {
    const auto found = defaults_.find(stream.device);
    if (stream.blocking && found != defaults_.end()) after.push_back(found->second.tail);
    return;
  }
  for (const auto& [handle, other] : created.objects) {
    if (!other.blocking || other.device != stream.device) continue;
    forbid_capture(other.capture, cudaErrorStreamCaptureImplicit);
    after.push_back(other.tail);
  }
  for (const Stream& old : destroyed_) {
    if (old.blocking && old.device == stream.device) after.push_back(old.tail);
  }
}

WorkPtr Streams::enqueue(Stream& stream, Action action, std::vector<WorkPtr> after) {
  if (stream.capture) {
    require(!stream.capture->invalidated, cudaErrorStreamCaptureInvalidated);
  } else {
    order_with_default(stream, after);
  }
  WorkPtr& tail = stream.capture ? stream.captured_tail : stream.tail;
  after.push_back(tail);
  std::erase_if(after, [](const WorkPtr& work) { return !is_pending(work); });
  tail = std::make_shared<Work>(Work{std::move(action), stream.device, std::move(after)});
  if (stream.capture) stream.capture->graph.push_back(tail);
  return tail;
}

void Streams::enqueue_graph(Stream& stream, const Graph& graph) {
  forbid_capture(stream.capture, cudaErrorStreamCaptureUnsupported);
  const WorkPtr start = enqueue(stream, {});
  std::map<WorkPtr, WorkPtr> copies;
  std::vector<WorkPtr> all;
  for (const WorkPtr& node : graph) {
    const WorkPtr copy = all.emplace_back(std::make_shared<Work>(*node));
    for (WorkPtr& earlier : copy->after) earlier = copies.at(earlier);
    copy->after.push_back(start);
    copies[node] = copy;
  }
  enqueue(stream, {}, std::move(all));
}

void Streams::wait(Stream& stream, const Event& event) {
  if (!event.capture) {
    if (event.work) forbid_capture(stream.capture, cudaErrorStreamCaptureIsolation);
  } else if (!stream.capture) {
    require(!event.capture->ended, cudaErrorInvalidValue, "the event belongs to an ended capture");
    if (stream.is_default) forbid_capture(event.capture, cudaErrorStreamCaptureImplicit);
    stream.capture = event.capture;
  } else if (stream.capture != event.capture) {
    forbid_capture(stream.capture, cudaErrorStreamCaptureMerge);
  }
  enqueue(stream, {}, {event.work});
}

void Streams::run(Work& work) {
  if (work.action && runtime().devices[work.device].sticky == cudaSuccess) {
    try {
      work.action();
    } catch (const Fault& fault) {
      runtime().record_fault(work.device, fault);
    }
    ++actions_run_;
  }
  work = {.device = work.device, .done = true, .finished_at = actions_run_};
}

void Streams::finish(const WorkPtr& work) {
  if (!is_pending(work)) return;
  std::vector<WorkPtr> stack{work};
  const Turn turn(work->device);
  Order order(runtime().options.seed, actions_run_);
  while (!stack.empty()) {
    const WorkPtr top = stack.back();
    if (!is_pending(top)) {
      stack.pop_back();
    } else if (top->after.empty()) {
      run(*top);
    } else {
      std::vector<WorkPtr> first = std::exchange(top->after, {});
      order.arrange(first);
      stack.insert(stack.end(), first.rbegin(), first.rend());
    }
  }
}

void Streams::poll(const WorkPtr& work) {
  if (!is_pending(work)) return;
  require(std::exchange(work->polled, true), cudaErrorNotReady);
  finish(work);
}

void Streams::finish_device(int device) {
  const auto all = std::make_shared<Work>(Work{.device = device});
  const auto add = [&](const Stream& stream) {
    if (stream.device == device) all->after.push_back(stream.tail);
  };
  for (const auto& [number, stream] : defaults_) add(stream);
  for (const Stream& stream : destroyed_) add(stream);
  for (const auto& [handle, stream] : created.objects) add(stream);
  finish(all);
}

// A failed device skips its work.
void Streams::drop_all() {
  for (Device& device : runtime().devices) device.sticky = cudaErrorUnknown;
  for (int device = 0; device < kMaxDevices; ++device) finish_device(device);
  for (Device& device : runtime().devices) device.sticky = cudaSuccess;
}

void Streams::begin_capture(Stream& stream, cudaStreamCaptureMode mode) {
  require(!stream.is_default, cudaErrorStreamCaptureUnsupported,
          "the default stream cannot be captured");
  require(!stream.capture, cudaErrorIllegalState, "the stream is capturing already");
  stream.capture = std::make_shared<Capture>(Capture{&stream, mode, std::this_thread::get_id()});
}

Graph Streams::end_capture(Stream& stream) {
  const std::shared_ptr<Capture> capture = stream.capture;
  require(capture != nullptr, cudaErrorIllegalState, "the stream is not capturing");
  require(capture->origin == &stream, cudaErrorStreamCaptureUnmatched,
          "the capture began in another stream");
  const bool joined = all_lead_to(capture->graph, stream.captured_tail);
  capture->ended = true;
  for (auto& [handle, each] : created.objects) {
    if (each.capture != capture) continue;
    each.capture = nullptr;
    each.captured_tail = nullptr;
  }
  require(capture->mode == cudaStreamCaptureModeRelaxed ||
              capture->thread == std::this_thread::get_id(),
          cudaErrorStreamCaptureWrongThread, "the capture began in another thread");
  require(!capture->invalidated, cudaErrorStreamCaptureInvalidated);
  require(joined, cudaErrorStreamCaptureUnjoined, "a forked stream was not joined");
  return std::move(capture->graph);
}

void Streams::forbid_capture(const std::shared_ptr<Capture>& capture, cudaError_t error) {
  if (!capture) return;
  capture->invalidated = true;
  throw Refusal{error, "not allowed during stream capture"};
}

void Streams::check_unsafe_call() {
  const cudaStreamCaptureMode own_mode = this_thread().capture_mode;
  if (own_mode == cudaStreamCaptureModeRelaxed) return;
  for (const auto& [handle, stream] : created.objects) {
    if (!stream.capture) continue;
    const cudaStreamCaptureMode mode = stream.capture->mode;
    const bool forbids =
        stream.capture->thread == std::this_thread::get_id()
            ? mode != cudaStreamCaptureModeRelaxed
            : mode == cudaStreamCaptureModeGlobal && own_mode == cudaStreamCaptureModeGlobal;
    if (forbids) forbid_capture(stream.capture, cudaErrorStreamCaptureUnsupported);
  }
}

}  // namespace sim

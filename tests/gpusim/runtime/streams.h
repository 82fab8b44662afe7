// Streams are lazy. Work runs only when the host waits for it or for something that depends on it,
// so a missing wait reads stale data every time rather than now and then.
#pragma once

#include <driver_types.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <thread>
#include <vector>

#include "tests/gpusim/runtime/runtime.h"

namespace sim {

struct Work;
using WorkPtr = std::shared_ptr<Work>;
using Action = std::function<void()>;  // may throw Fault

struct Work {
  Action action;  // empty for a mere join
  int device = 0;
  std::vector<WorkPtr> after;
  bool done = false;
  bool polled = false;
  std::uint64_t finished_at = 0;  // in actions run
};

// Work that is recorded, never run itself, and copied at each launch. In an order that can run.
using Graph = std::vector<WorkPtr>;

struct Stream;

struct Capture {
  Stream* origin;
  cudaStreamCaptureMode mode;
  std::thread::id thread;
  Graph graph;
  bool invalidated = false;
  bool ended = false;
};

struct Stream {
  int device = 0;
  bool blocking = true;  // is ordered with the default stream
  bool is_default = false;
  WorkPtr tail;
  std::shared_ptr<Capture> capture;
  WorkPtr captured_tail;
};

struct Event {
  int device = 0;
  bool timed = true;
  WorkPtr work;
  std::shared_ptr<Capture> capture;  // in which it was last recorded
};

// Objects that the program holds by pointer. A stale or foreign handle is refused.
template <class Handle, class Object>
class Handles {
 public:
  Handle add(Object object) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const auto handle = reinterpret_cast<Handle>(next_ += 16);
    objects.emplace(handle, std::move(object));
    return handle;
  }

  Object& operator[](Handle handle) {
    const auto found = objects.find(handle);
    require(found != objects.end(), cudaErrorInvalidResourceHandle,
            "a destroyed or unknown handle");
    return found->second;
  }

  void remove(Handle handle) {
    (*this)[handle];
    objects.erase(handle);
  }

  std::map<Handle, Object> objects;

 private:
  std::uintptr_t next_ = 0x1000;
};

class Streams {
 public:
  // Null is the current device's default stream.
  Stream& find(cudaStream_t handle);
  void destroy(cudaStream_t handle);

  // Appends to the stream, or to the graph that it is capturing.
  WorkPtr enqueue(Stream& stream, Action action, std::vector<WorkPtr> after = {});
  void enqueue_graph(Stream& stream, const Graph& graph);
  void wait(Stream& stream, const Event& event);

  void finish(const WorkPtr& work);
  // The first look finds work unfinished, and the second finishes it.
  void poll(const WorkPtr& work);
  void finish_device(int device);
  void drop_all();
  std::uint64_t actions_run() const { return actions_run_; }

  void begin_capture(Stream& stream, cudaStreamCaptureMode mode);
  Graph end_capture(Stream& stream);
  // Both refuse, and invalidate the captures concerned.
  static void forbid_capture(const std::shared_ptr<Capture>& capture, cudaError_t error);
  // For allocation and the like, which a capture's mode may forbid.
  void check_unsafe_call();

  Handles<cudaStream_t, Stream> created;
  Handles<cudaEvent_t, Event> events;
  Handles<cudaGraph_t, Graph> graphs;
  Handles<cudaGraphExec_t, Graph> executables;

 private:
  void order_with_default(const Stream& stream, std::vector<WorkPtr>& after);
  void run(Work& work);

  std::map<int, Stream> defaults_;
  std::vector<Stream> destroyed_;  // whose work may be unfinished
  std::uint64_t actions_run_ = 0;
};

Streams& streams();

}  // namespace sim

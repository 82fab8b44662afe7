// Streams, events and graphs.
#include <cuda_runtime_api.h>

#include <utility>

#include "tests/gpusim/runtime/streams.h"

using namespace sim;

namespace {

void create_stream(cudaStream_t* stream, unsigned flags) {
  require((flags & ~cudaStreamNonBlocking) == 0, cudaErrorInvalidValue, "unknown flags");
  out(stream) = streams().created.add({.device = this_thread().device, .blocking = flags == 0});
}

void create_event(cudaEvent_t* event, unsigned flags) {
  require((flags & ~(cudaEventBlockingSync | cudaEventDisableTiming)) == 0, cudaErrorInvalidValue,
          "unknown flags");
  out(event) = streams().events.add(
      {.device = this_thread().device, .timed = (flags & cudaEventDisableTiming) == 0});
}

// All that the host would wait for in waiting for the stream.
WorkPtr end_of(cudaStream_t handle) {
  Stream& stream = streams().find(handle);
  Streams::forbid_capture(stream.capture, cudaErrorStreamCaptureUnsupported);
  const bool was_polled = stream.tail && stream.tail->polled;
  return stream.is_default && !was_polled ? streams().enqueue(stream, {}) : stream.tail;
}

const WorkPtr& work_of(cudaEvent_t handle) {
  const Event& event = streams().events[handle];
  Streams::forbid_capture(event.capture, cudaErrorCapturedEvent);
  return event.work;
}

}  // namespace

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return call(__func__, [&] { create_stream(stream, 0); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return call(__func__, [&] { create_stream(stream, flags); });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return call(__func__, [&] { streams().destroy(stream); });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return call(__func__, [&] { streams().finish(end_of(stream)); });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return call(__func__, [&] { streams().poll(end_of(stream)); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return call(__func__, [&] {
    require(flags == 0, cudaErrorNotSupported, "external events are not simulated");
    streams().wait(streams().find(stream), streams().events[event]);
  });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* argument) {
  return call(__func__, [&] {
    streams().enqueue(streams().find(stream), [=] {
      this_thread().in_host_function = true;
      function(argument);
      this_thread().in_host_function = false;
    });
  });
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return call(__func__, [&] { create_event(event, 0); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return call(__func__, [&] { create_event(event, flags); });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return call(__func__, [&] { streams().events.remove(event); });
}

cudaError_t cudaEventRecord(cudaEvent_t event_handle, cudaStream_t stream_handle) {
  return call(__func__, [&] {
    Event& event = streams().events[event_handle];
    Stream& stream = streams().find(stream_handle);
    require(event.device == stream.device, cudaErrorInvalidResourceHandle,
            "the event belongs to another device");
    event.work = streams().enqueue(stream, {});
    event.capture = stream.capture;
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return call(__func__, [&] { streams().finish(work_of(event)); });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return call(__func__, [&] { streams().poll(work_of(event)); });
}

// There is no time here. Each kernel or copy counts as a millisecond, so that callers can divide.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return call(__func__, [&] {
    for (cudaEvent_t event : {start, end}) {
      require(work_of(event) && streams().events[event].timed, cudaErrorInvalidResourceHandle,
              "the event was not recorded, or has timing disabled");
      require(work_of(event)->done, cudaErrorNotReady);
    }
    out(milliseconds) = static_cast<float>(
        static_cast<std::int64_t>(work_of(end)->finished_at - work_of(start)->finished_at));
  });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return call(__func__, [&] { streams().begin_capture(streams().find(stream), mode); });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return call(__func__, [&] {
    out(graph) = nullptr;
    *graph = streams().graphs.add(streams().end_capture(streams().find(stream)));
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return call(__func__, [&] {
    const std::shared_ptr<Capture>& capture = streams().find(stream).capture;
    out(status) = !capture               ? cudaStreamCaptureStatusNone
                  : capture->invalidated ? cudaStreamCaptureStatusInvalidated
                                         : cudaStreamCaptureStatusActive;
  });
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return call(__func__, [&] { std::swap(out(mode), this_thread().capture_mode); });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long flags) {
  return call(__func__, [&] {
    require(flags == 0, cudaErrorNotSupported, "flags are not simulated");
    out(executable) = streams().executables.add(streams().graphs[graph]);
  });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return call(__func__, [&] {
    require(!runtime().options.injects("launch"), cudaErrorLaunchOutOfResources);
    streams().enqueue_graph(streams().find(stream), streams().executables[executable]);
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return call(__func__, [&] { streams().graphs.remove(graph); });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return call(__func__, [&] { streams().executables.remove(executable); });
}

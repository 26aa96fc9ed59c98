// The stand-ins for the runtime's streams, events and graphs.
#include <chrono>

#include "handles.h"
#include "streams.h"

using namespace emulator;

namespace {

using Clock = std::chrono::steady_clock;

struct Event {
  bool timed = false;
  int device = this_thread().device;
  Point point;
  Ancestry ancestry;
  std::shared_ptr<std::optional<Clock::time_point>> reached_at;
  std::shared_ptr<Capture> capture;  // in which it was last recorded, and to which its ancestry then refers
};

struct Graph {
  std::vector<Work> nodes;
  int device = 0;
};

using Events = Handles<cudaEvent_t, Event>;
using Graphs = Handles<cudaGraph_t, Graph>;
using ExecutableGraphs = Handles<cudaGraphExec_t, Graph>;

// CUDA takes such an event as reached. The host may ask about one, but a stream's wait for it would order nothing.
Event& recorded(cudaEvent_t handle) {
  Event& event = Events::get(handle);
  expect(event.point.stream != nullptr, "the event was never recorded");
  return event;
}

/// For the calls that wait for a stream, or ask about it.
cudaError_t may_observe(Stream& stream) {
  if (!stream.capture) return unsafe_during_capture();
  stream.capture->invalidated = true;
  return report(cudaErrorStreamCaptureUnsupported);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  const Call call;
  expect(flags == cudaStreamNonBlocking, "the legacy stream's implicit waits are not emulated");
  *stream = Stream::create();
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t handle) {
  const Call call;
  Stream& stream = Stream::of(handle);
  expect(!stream.capture, "the stream is being captured");
  stream.destroyed = true;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  Call call;
  Stream& stream = Stream::of(handle);
  if (const cudaError_t status = may_observe(stream)) return status;
  Stream::finish(stream.end(), call);
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t handle) {
  const Call call;
  Stream& stream = Stream::of(handle);
  if (const cudaError_t status = may_observe(stream)) return status;
  return Stream::query(stream.end()) ? cudaSuccess : report(cudaErrorNotReady);
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* context) {
  const Call call;
  const auto run = [=] {
    this_thread().in_host_function = true;
    function(context);
    this_thread().in_host_function = false;
    return true;
  };
  return Stream::of(stream).enqueue({{}, run});
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  const Call call;
  *event = Events::create({.timed = (flags & cudaEventDisableTiming) == 0});
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  const Call call;
  Events::destroy(event);
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event_handle, cudaStream_t stream_handle) {
  const Call call;
  Event& event = Events::get(event_handle);
  Stream& stream = Stream::of(stream_handle);
  if (event.device != stream.device) return report(cudaErrorInvalidResourceHandle);
  event.capture = stream.capture;
  if (event.capture) {
    event.point = stream.end();
    event.ancestry = event.capture->members[&stream];
    return cudaSuccess;
  }
  event.reached_at = std::make_shared<std::optional<Clock::time_point>>();
  stream.enqueue({{}, [time = event.reached_at] { return (*time = Clock::now()).has_value(); }});
  event.point = stream.end();
  event.ancestry = stream.ancestry();
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event, unsigned /*flags*/) {
  const Call call;
  Stream& stream = Stream::of(handle);
  const Event& awaited = recorded(event);
  if (stream.capture && stream.capture != awaited.capture) {
    stream.capture->invalidated = true;
    return report(cudaErrorStreamCaptureIsolation);
  }
  if (awaited.capture) {
    expect(awaited.point.stream->capture == awaited.capture, "the event was last recorded in a capture that has ended");
    stream.join_capture(awaited.capture, awaited.ancestry);
    return cudaSuccess;
  }
  if (!has_quirk("planted-missing-wait")) stream.wait_for(awaited.point, awaited.ancestry);
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const Call call;
  if (const cudaError_t status = unsafe_during_capture()) return status;
  if (Events::get(event).capture) return report(cudaErrorCapturedEvent);
  return Stream::query(Events::get(event).point) ? cudaSuccess : report(cudaErrorNotReady);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  Call call;
  if (const cudaError_t status = unsafe_during_capture()) return status;
  if (Events::get(event).capture) return report(cudaErrorCapturedEvent);
  Stream::finish(Events::get(event).point, call);
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t first, cudaEvent_t last) {
  const Call call;
  const Event& start = recorded(first);
  const Event& end = recorded(last);
  if (!start.timed || !end.timed || start.device != end.device) return report(cudaErrorInvalidResourceHandle);
  if (!*start.reached_at || !*end.reached_at) return report(cudaErrorNotReady);
  *milliseconds = std::chrono::duration<float, std::milli>(**end.reached_at - **start.reached_at).count();
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  const Call call;
  if (handle == nullptr || handle == cudaStreamLegacy) return report(cudaErrorStreamCaptureUnsupported);
  Stream& stream = Stream::of(handle);
  if (stream.capture) return report(cudaErrorIllegalState);
  stream.begin_capture(mode);
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  const Call call;
  Stream& stream = Stream::of(handle);
  *graph = nullptr;
  if (!stream.capture) return report(cudaErrorIllegalState);
  if (stream.capture->mode != cudaStreamCaptureModeRelaxed && stream.capture->thread != &this_thread())
    return report(cudaErrorStreamCaptureWrongThread);
  if (stream.capture->origin != &stream) return report(cudaErrorStreamCaptureUnmatched);
  const std::shared_ptr<Capture> capture = stream.end_capture();
  if (capture->invalidated) return report(cudaErrorStreamCaptureInvalidated);
  for (size_t i = 0; i < capture->nodes.size(); ++i) {
    if (!capture->precedes(i, &stream)) return report(cudaErrorStreamCaptureUnjoined);
  }
  *graph = Graphs::create({std::move(capture->nodes), stream.device});
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long /*flags*/) {
  const Call call;
  *executable = ExecutableGraphs::create(Graphs::get(graph));
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  const Call call;
  Graphs::destroy(graph);
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) {
  const Call call;
  ExecutableGraphs::destroy(graph);
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t handle, cudaStream_t stream_handle) {
  const Call call;
  const Graph& graph = ExecutableGraphs::get(handle);
  Stream& stream = Stream::of(stream_handle);
  expect(graph.device == stream.device, "the graph was captured on another device");
  if (stream.capture) return may_observe(stream);
  if (has_quirk("planted-empty-replay")) return cudaSuccess;
  for (const Work& node : graph.nodes) stream.enqueue(node);
  return cudaSuccess;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

#include "streams.h"

#include <algorithm>
#include <set>
#include <utility>

namespace emulator {
namespace {

struct Streams {
  std::map<cudaStream_t, Stream*> by_handle;
  std::map<std::pair<const HostThread*, int>, Stream> defaults;  // the legacy stream belongs to no thread
  std::set<Stream*> active;
};

Streams& streams() {
  static auto* const only = new Streams;
  return *only;
}

thread_local const std::vector<Access>* declared = nullptr;

std::function<bool()> unconditionally(std::function<void()> run) {
  return [run = std::move(run)] {
    run();
    return true;
  };
}

void expect_declared(const Access& access) {
  if (declared == nullptr || !is_on_device(access.data)) return;
  const auto allows = [&](const Access& operand) {
    return operand.contains(access) && (operand.writes || !access.writes);
  };
  expect(std::ranges::any_of(*declared, allows), "it {} {} bytes that pass the kernel's operands and workspace",
         access.writes ? "writes" : "reads", access.bytes);
}

void expect_no_conflict(const Work& theirs, const Work& own) {
  for (const Access& a : theirs.accesses) {
    for (const Access& b : own.accesses) {
      expect(!(a.writes || b.writes) || !a.overlaps(b),
             "a race: it {} what {} on another stream {}, and no event orders the two", b.writes ? "writes" : "reads",
             theirs.call, a.writes ? "writes" : "reads");
    }
  }
}

}  // namespace

bool Capture::precedes(size_t position, const Stream* stream) { return position < members[stream][owners[position]]; }

Stream& Stream::of(cudaStream_t handle) {
  if (handle == nullptr || handle == cudaStreamLegacy || handle == cudaStreamPerThread)
    return streams().defaults[{handle == cudaStreamPerThread ? &this_thread() : nullptr, this_thread().device}];
  const auto found = streams().by_handle.find(handle);
  expect(found != streams().by_handle.end() && !found->second->destroyed, "the stream does not exist, or no longer");
  return *found->second;
}

cudaStream_t Stream::create() {
  auto* stream = new Stream;
  return streams().by_handle.emplace(reinterpret_cast<cudaStream_t>(stream), stream).first->first;
}

std::vector<Stream*> Stream::active() {
  std::erase_if(streams().active, [](const Stream* stream) { return stream->queue_.empty() && !stream->capture; });
  return {streams().active.begin(), streams().active.end()};
}

cudaError_t Stream::enqueue(Work work) {
  std::erase_if(work.accesses, [](const Access& access) { return access.bytes == 0; });
  for (const Access& access : work.accesses) {
    expect_allocated(access);
    expect_declared(access);
  }
  if (capture) {
    for (size_t i = 0; i < capture->nodes.size(); ++i) {
      if (!capture->precedes(i, this)) expect_no_conflict(capture->nodes[i], work);
    }
    capture->nodes.push_back(std::move(work));
    capture->owners.push_back(this);
    capture->members[this][this] = capture->nodes.size();
    return report(capture->invalidated ? cudaErrorStreamCaptureInvalidated : cudaSuccess);
  }
  expect_no_race(work);
  push({std::move(work)});
  return cudaSuccess;
}

void Stream::push(Item item) {
  queue_.push_back(std::move(item));
  ancestry_[this] = end().count;
  streams().active.insert(this);
}

void Stream::wait_for(Point point, const Ancestry& ancestry) {
  for (const auto& [stream, count] : ancestry) ancestry_[stream] = std::max(ancestry_[stream], count);
  push({.awaited = point});
}

void Stream::expect_no_race(const Work& work) const {
  for (const Stream* other : active()) {
    const auto known = ancestry_.find(other);
    const uint64_t before = std::max(known != ancestry_.end() ? known->second : 0, other->done_);
    for (size_t i = before - other->done_; i < other->queue_.size(); ++i)
      expect_no_conflict(other->queue_[i].work, work);
  }
}

bool Stream::advance(Point point) {  // NOLINT(misc-no-recursion): as deep as waits chain
  Stream& stream = *point.stream;
  for (; stream.done_ < point.count; ++stream.done_, stream.queue_.pop_front()) {
    const auto& [work, awaited] = stream.queue_.front();
    if (awaited.stream != nullptr) {
      if (!advance(awaited)) return false;
      continue;
    }
    const Opened opened(work.reaches_all ? all_memory_of(stream.device) : work.accesses);
    if (!work.attempt()) return false;
  }
  return true;
}

void Stream::finish(Point point, Call& call) {
  while (point.stream != nullptr && !advance(point)) call.pause();
}

bool Stream::query(Point point) {
  if (point.stream == nullptr || point.stream->done_ >= point.count) return true;
  Stream& stream = *point.stream;
  if (stream.asked_ >= point.count) return advance(point);
  stream.asked_ = point.count;
  return false;
}

const char* Stream::user_of(const Access& access) const {
  for (const Item& item : queue_) {
    if (std::ranges::any_of(item.work.accesses, [&](const Access& used) { return used.overlaps(access); }))
      return item.work.call;
  }
  return nullptr;
}

void Stream::begin_capture(cudaStreamCaptureMode mode) {
  join_capture(std::make_shared<Capture>(Capture{.origin = this, .mode = mode}), {});
}

void Stream::join_capture(std::shared_ptr<Capture> joined, const Ancestry& ancestry) {
  capture = std::move(joined);
  Ancestry& own = capture->members[this];
  for (const auto& [stream, count] : ancestry) own[stream] = std::max(own[stream], count);
  streams().active.insert(this);
}

// NOLINTNEXTLINE(readability-make-member-function-const): it is among the active streams
std::shared_ptr<Capture> Stream::end_capture() {
  std::shared_ptr<Capture> ended = capture;
  for (Stream* stream : active()) {
    if (stream->capture == ended) stream->capture.reset();
  }
  return ended;
}

cudaError_t unsafe_during_capture() {
  cudaError_t status = cudaSuccess;
  for (Stream* stream : Stream::active()) {
    if (!stream->capture || stream->capture->mode == cudaStreamCaptureModeRelaxed) continue;
    if (stream->capture->mode == cudaStreamCaptureModeThreadLocal && stream->capture->thread != &this_thread())
      continue;
    stream->capture->invalidated = true;
    status = cudaErrorStreamCaptureUnsupported;
  }
  return report(status);
}

cudaError_t enqueue(cudaStream_t stream, std::vector<Access> accesses, std::function<void()> compute) {
  Stream& queue = Stream::of(stream);
  expect(queue.device == this_thread().device, "the stream is not of the current device");
  return queue.enqueue({std::move(accesses), unconditionally(std::move(compute))});
}

cudaError_t enqueue_kernel(cudaStream_t stream, std::function<void()> run) {
  Stream& queue = Stream::of(stream);
  if (queue.device != this_thread().device) return report(cudaErrorInvalidResourceHandle);
  std::vector<Access> accesses = declared != nullptr ? *declared : std::vector<Access>();
  for (const Access& access : accesses) operand("an operand of a kernel", access.data, access.bytes, 1);
  return queue.enqueue({std::move(accesses), unconditionally(std::move(run)), declared == nullptr});
}

DeclaredOperands::DeclaredOperands(const std::vector<Access>& operands) { declared = &operands; }
DeclaredOperands::~DeclaredOperands() { declared = nullptr; }

}  // namespace emulator

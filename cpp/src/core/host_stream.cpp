#include "core/host_stream.h"

#include <array>
#include <condition_variable>
#include <cstring>
#include <mutex>
#include <thread>
#include <utility>

#include "core/parallel.h"
#include "hetu/core/error.h"

namespace hetu {
namespace {

struct Queue;

/// The moment at which `queue` has finished `count` tasks.
struct Point {
  std::shared_ptr<Queue> queue;
  uint64_t count = 0;

  bool reached() const;
  void await() const;
};

struct Task {
  void (*function)(void*) = nullptr;
  void* target = nullptr;  // the function's context, or where to copy to
  const void* source = nullptr;
  size_t bytes = 0;
  Point after;

  void run() const {
    after.await();
    if (function != nullptr) function(target);
    else if (bytes > 0) std::memmove(target, source, bytes);
  }
};

// A ring, so that queueing never allocates.
struct Queue {
  std::mutex mutex;
  std::condition_variable changed;
  std::array<Task, 128> ring;
  uint64_t queued = 0;
  uint64_t finished = 0;
  bool closing = false;
  const int generation = fork_generation();

  bool orphaned() const { return generation != fork_generation(); }

  void serve() {
    std::unique_lock lock(mutex);
    for (;;) {
      changed.wait(lock, [this] { return closing || finished < queued; });
      if (finished == queued) return;
      Task& task = ring[finished % ring.size()];
      lock.unlock();
      std::exchange(task, {}).run();
      lock.lock();
      ++finished;
      changed.notify_all();
    }
  }
};

bool Point::reached() const {
  if (!queue || queue->orphaned()) return true;
  const std::scoped_lock lock(queue->mutex);
  return queue->finished >= count;
}

void Point::await() const {
  if (!queue || queue->orphaned()) return;
  std::unique_lock lock(queue->mutex);
  queue->changed.wait(lock, [this] { return queue->finished >= count; });
}

class HostEvent final : public Event {
 public:
  bool reached() override { return point().reached(); }
  void synchronize() override { point().await(); }

  Point point() {
    const std::scoped_lock lock(mutex_);
    return point_;
  }

  void move_to(Point point) {
    const std::scoped_lock lock(mutex_);
    point_ = std::move(point);
  }

 private:
  std::mutex mutex_;
  Point point_;
};

HostEvent& host_event(Event& event) {
  auto* host = dynamic_cast<HostEvent*>(&event);
  require(host != nullptr, ErrorKind::Value, "the event belongs to another kind of device than the stream");
  return *host;
}

class HostStream final : public Stream {
 public:
  HostStream() : worker_(std::make_unique<Worker>()) {
    worker_->thread = std::thread([queue = worker_->queue] { queue->serve(); });
  }
  HostStream(const HostStream&) = delete;
  HostStream& operator=(const HostStream&) = delete;

  ~HostStream() override {
    Queue& queue = *worker_->queue;
    if (queue.orphaned()) {
      // Its thread stayed with the parent: joining it, or destroying what it waits on, would hang.
      [[maybe_unused]] const Worker* abandoned = worker_.release();
      return;
    }
    {
      const std::scoped_lock lock(queue.mutex);
      queue.closing = true;
    }
    queue.changed.notify_all();
    worker_->thread.join();
  }

  void call(void (*function)(void*), void* context) override { push({.function = function, .target = context}); }
  void copy(void* to, const void* from, size_t bytes) override { push({.target = to, .source = from, .bytes = bytes}); }
  void record(Event& event) override { host_event(event).move_to(end()); }
  void wait(Event& event) override { push({.after = host_event(event).point()}); }
  void synchronize() override { end().await(); }

 private:
  struct Worker {
    std::shared_ptr<Queue> queue = std::make_shared<Queue>();
    std::thread thread;
  };

  Point end() const {
    Queue& queue = *worker_->queue;
    if (queue.orphaned()) return {};
    const std::scoped_lock lock(queue.mutex);
    return {worker_->queue, queue.queued};
  }

  void push(Task task) {
    Queue& queue = *worker_->queue;
    if (queue.orphaned()) {
      task.run();
      return;
    }
    std::unique_lock lock(queue.mutex);
    queue.changed.wait(lock, [&] { return queue.queued - queue.finished < queue.ring.size(); });
    queue.ring[queue.queued++ % queue.ring.size()] = std::move(task);
    queue.changed.notify_all();
  }

  std::unique_ptr<Worker> worker_;
};

}  // namespace

std::unique_ptr<Stream> create_host_stream() { return std::make_unique<HostStream>(); }
std::unique_ptr<Event> create_host_event() { return std::make_unique<HostEvent>(); }

}  // namespace hetu

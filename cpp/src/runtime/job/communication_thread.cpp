#include "runtime/job/communication_thread.h"

#include "core/host_stream.h"

namespace hetu {
namespace {

constexpr auto kPollInterval = std::chrono::milliseconds(50);

}  // namespace

void CommunicationThread::post(size_t position) {
  if (!thread_) thread_ = create_host_stream();
  if (posted_ >= kMaxAhead) await(posted_ - kMaxAhead + 1);
  positions_[posted_++ % kMaxAhead] = position;
  thread_->call([](void* self) { static_cast<CommunicationThread*>(self)->serve_next(); }, this);
}

void CommunicationThread::serve_next() {
  std::unique_lock lock(demand_.mutex);
  if (!error_ && !demand_.cancelled) {
    const size_t position = positions_[finished_ % kMaxAhead];
    std::exception_ptr error;
    lock.unlock();
    work_on_demand(&demand_);
    try {
      work_(position);
    } catch (...) {
      error = std::current_exception();
    }
    work_on_demand(nullptr);
    lock.lock();
    error_ = error;
  }
  ++finished_;
  lock.unlock();
  progress_.notify_all();
}

void CommunicationThread::await(size_t count) {
  std::unique_lock lock(demand_.mutex);
  if (finished_ < count) {
    demand_.urgent = true;
    demand_.changed.notify_all();
    while (!progress_.wait_for(lock, kPollInterval, [&] { return finished_ >= count; })) {
      lock.unlock();
      poll_();
      lock.lock();
    }
    demand_.urgent = false;
  }
  if (error_) std::rethrow_exception(error_);
}

void CommunicationThread::abandon() {
  std::unique_lock lock(demand_.mutex);
  demand_.cancelled = true;
  demand_.changed.notify_all();
  progress_.wait(lock, [&] { return finished_ == posted_; });
  demand_.cancelled = demand_.urgent = false;
  error_ = nullptr;
}

}  // namespace hetu

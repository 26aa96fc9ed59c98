#include "ps/server/dispatcher.h"

#include "hetu/core/settings.h"

namespace hetu::ps {
namespace {

constexpr int kFewestThreads = 4;
constexpr int kMostThreads = 16;
constexpr size_t kMaxWaitsNamed = 8;

bool is_barrier(const Request& request) {
  return !request.operations.empty() && request.operations.front().code == Operation::Code::Gather;
}

}  // namespace

Dispatcher::Dispatcher(int server, int servers, int workers, Answer answer, std::function<void(const Error&)> on_loss)
    : server_(server),
      answer_(std::move(answer)),
      on_loss_(std::move(on_loss)),
      store_(server, servers, workers, [this] { wake_parked(); }),
      latest_(static_cast<size_t>(workers)) {
  threads_.resize(static_cast<size_t>(std::clamp(num_threads(), kFewestThreads, kMostThreads)));
  for (std::thread& thread : threads_) thread = std::thread(&Dispatcher::work, this);
}

Dispatcher::~Dispatcher() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  has_work_.notify_all();
  for (std::thread& thread : threads_) thread.join();
  // A long chain of followers must not be freed by recursion.
  ready_.insert(ready_.end(), parked_.begin(), parked_.end());
  for (; !ready_.empty(); ready_.pop_front()) retire(*ready_.front());
}

void Dispatcher::submit(Request request) {
  auto task = std::make_shared<Task>(Task{std::move(request)});
  for (const Operation& op : task->request.operations) task->keys.push_back(op.key);
  const auto follow = [&](const TaskPointer& earlier) {
    if (!earlier || earlier == task || (!earlier->followers.empty() && earlier->followers.back() == task)) return;
    earlier->followers.push_back(task);
    ++task->predecessors;
  };
  std::unique_lock lock(mutex_);
  requested_ = true;
  auto& latest = latest_[static_cast<size_t>(task->request.worker)];
  if (is_barrier(task->request)) {
    for (const auto& [key, earlier] : latest) follow(earlier);
  }
  for (const int64_t key : task->keys) follow(std::exchange(latest[key], task));
  if (task->predecessors > 0) return;
  ready_.push_back(std::move(task));
  lock.unlock();
  has_work_.notify_one();
}

void Dispatcher::note_finished(int worker) {
  const std::scoped_lock lock(mutex_);
  leaving_.push_back(worker);
  has_work_.notify_one();
}

void Dispatcher::work() try {
  std::unique_lock lock(mutex_);
  while (true) {
    has_work_.wait(lock, [&] { return stopping_ || !ready_.empty() || !leaving_.empty(); });
    if (stopping_) return;
    const std::vector<int> leaving = std::exchange(leaving_, {});
    TaskPointer task;
    if (!ready_.empty()) {
      task = std::move(ready_.front());
      ready_.pop_front();
    }
    if (!ready_.empty()) has_work_.notify_one();
    const uint64_t wakings = wakings_;
    ++running_;
    lock.unlock();
    for (const int worker : leaving) store_.note_finished(worker);
    const std::optional<int> awaited = task ? attempt(task->request) : std::nullopt;
    lock.lock();
    --running_;
    if (!task) continue;
    task->awaited = awaited.value_or(0);
    if (!awaited) retire(*task);
    else if (wakings != wakings_) ready_.push_back(std::move(task));  // What it waits for may have just happened.
    else parked_.push_back(std::move(task));
  }
} catch (const std::exception&) {
  on_loss_(current_error());
}

std::optional<int> Dispatcher::attempt(Request& request) {
  try {
    if (const std::optional<int> awaited = store_.run(request)) return awaited;
  } catch (const LostUpdate&) {
    throw;
  } catch (const std::exception&) {
    request.reply = error_message(current_error().about(message("server {}", server_)), request.number);
  }
  answer_(request.worker, std::move(request.reply));
  // Large memory is freed outside the lock.
  request.operations.clear();
  request.shards.clear();
  request.message.reset();
  return {};
}

void Dispatcher::retire(Task& task) {
  auto& latest = latest_[static_cast<size_t>(task.request.worker)];
  for (const int64_t key : task.keys) {
    if (const auto found = latest.find(key); found != latest.end() && found->second.get() == &task) latest.erase(found);
  }
  for (TaskPointer& follower : std::exchange(task.followers, {})) {
    if (--follower->predecessors == 0) ready_.push_back(std::move(follower));
  }
}

void Dispatcher::wake_parked() {
  const std::scoped_lock lock(mutex_);
  ++wakings_;
  if (parked_.empty()) return;
  std::ranges::move(parked_, std::back_inserter(ready_));
  parked_.clear();
  has_work_.notify_one();
}

std::string Dispatcher::standstill() {
  const std::scoped_lock lock(mutex_);
  const bool requested = std::exchange(requested_, false);
  if (std::exchange(wakings_seen_, wakings_) != wakings_ || requested || running_ > 0 || !ready_.empty()) return {};
  std::map<int, std::string> waits;
  for (const TaskPointer& task : parked_) {
    waits[task->request.worker] = message("worker {} waits for worker {} to {}", task->request.worker, task->awaited,
                                          is_barrier(task->request) ? "reach a barrier" : "take a step");
  }
  std::string all;
  size_t named = 0;
  for (const auto& [worker, text] : waits) {
    if (named++ < kMaxWaitsNamed) all += (named > 1 ? "; " : "") + text;
  }
  return all;
}

}  // namespace hetu::ps

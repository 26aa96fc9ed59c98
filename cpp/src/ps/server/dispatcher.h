#pragma once

#include <deque>
#include <thread>

#include "ps/server/store.h"
#include "ps/wire/waiting.h"

namespace hetu::ps {

/// Runs a server's requests on several threads. A request follows those of its worker that name one of its keys, and
/// a barrier follows all of them. One that must wait for another worker holds no thread meanwhile.
class Dispatcher {
 public:
  using Answer = std::function<void(int worker, Writer&& reply)>;

  /// The callbacks run on its threads.
  Dispatcher(int server, int servers, int workers, Answer answer, std::function<void(const Error&)> on_loss);
  Dispatcher(const Dispatcher&) = delete;
  Dispatcher& operator=(const Dispatcher&) = delete;
  ~Dispatcher();

  void submit(Request request);
  void note_finished(int worker);

  /// Who waits for whom, if no request has come and nothing has moved since the last call. Otherwise empty.
  std::string standstill();

 private:
  struct Task {
    Request request;
    std::vector<int64_t> keys;
    size_t predecessors = 0;
    std::vector<std::shared_ptr<Task>> followers;
    int awaited = 0;
  };
  using TaskPointer = std::shared_ptr<Task>;

  void work();
  std::optional<int> attempt(Request& request);
  void retire(Task& task);
  void wake_parked();

  int server_;
  Answer answer_;
  std::function<void(const Error&)> on_loss_;
  Store store_;

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::deque<TaskPointer> ready_;
  std::vector<int> leaving_;
  std::vector<TaskPointer> parked_;
  std::vector<std::unordered_map<int64_t, TaskPointer>> latest_;  // by worker and key
  uint64_t wakings_ = 0;
  uint64_t wakings_seen_ = 0;
  bool requested_ = false;  // since the last `standstill`
  int running_ = 0;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace hetu::ps

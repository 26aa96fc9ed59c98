#pragma once

#include <atomic>
#include <functional>

#include "ps/wire/control.h"
#include "ps/wire/transport.h"
#include "ps/wire/waiting.h"

namespace hetu::ps {

/// A server's or a worker's tie to the scheduler. A thread of its own keeps the heartbeats going.
class Member {
 public:
  /// Waits for the scheduler to appear, and asks for `rank`. `on_news` runs on that thread when a worker has finished
  /// or the job has ended.
  Member(const Network& network, Role role, std::optional<int> rank, const std::string& endpoint,
         std::function<void()> on_news);
  Member(const Member&) = delete;
  Member& operator=(const Member&) = delete;
  ~Member();

  /// Returns once everyone has joined.
  const Welcome& await_start();

  /// While it rests, a worker that vanishes counts as finished.
  void rest(bool resting);

  /// The barrier of a job that has no servers to hold one. Returns each worker's text.
  std::vector<std::string> meet(const std::string& text = {});

  /// Returns once everyone has finished, and throws if the job fails.
  void finish();

  /// Ends the job for everyone. An earlier cause that is still on its way from the scheduler takes precedence.
  void fail_job(const Error& error);

  std::optional<Error> failure() const;

  /// The workers that have finished since the last call. Only servers are told.
  std::vector<int> take_finished();

  /// As the job has agreed on it.
  double timeout() const { return timeout_; }

 private:
  void run();
  bool handle(const Message& message);
  void beat();
  void end(const std::optional<Error>& failure);

  /// Returns once the scheduler has echoed the kind of `request`.
  void ask(Writer request);

  /// Sleeps until `ready()`, and throws if the job has failed.
  void await(const std::function<bool()>& ready);

  Role role_;
  std::string scheduler_;
  std::function<void()> on_news_;
  Doorbell bell_;
  Socket socket_;
  Pulse pulse_;
  std::atomic<double> timeout_;  // the scheduler's last word on it
  int64_t missed_ = 0;
  bool heard_ = false;
  WaitNotice notice_;
  std::atomic<bool> finishing_ = false;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<Welcome> welcome_;
  std::vector<int> finished_;
  std::vector<std::string> met_with_;
  int64_t unanswered_ = 0;
  bool ended_ = false;
  std::optional<Error> failure_;
  std::thread thread_;
};

}  // namespace hetu::ps

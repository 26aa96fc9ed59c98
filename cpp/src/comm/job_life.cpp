// How a process joins its job, watches over it, and leaves it.
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <utility>

#include "backend/leaving.h"
#include "backend/waiting.h"
#include "comm/group.h"
#include "comm/launch.h"
#include "core/cores.h"
#include "core/host_stream.h"
#include "core/parallel.h"
#include "hetu/core/timeout.h"

namespace hetu::comm {
namespace {

using namespace std::chrono_literals;
using Kind = Envelope::Kind;

// The watchdog reads the notes this often. While messages are on their way it also pushes those, ever more rarely.
constexpr auto kWatchInterval = 50ms;
constexpr auto kShortestPush = 500us;
constexpr auto kLongestPush = 5ms;

// A rank of a failed job has this long to exit by itself, with its own error.
constexpr auto kGrace = 3s;

// How long a failing rank tries to tell the others.
constexpr auto kLastWords = 200ms;

constexpr std::string_view kStart = "the start of the job";
constexpr std::string_view kEnd = "the end of the job";

std::atomic<Job*> shared_job{nullptr};

/// Equal in the processes that know each other's ids, and 0 if that cannot be told.
uint64_t process_table() {
  struct stat table{};
  std::string boot;
  if (stat("/proc/self/ns/pid", &table) != 0 || !(std::ifstream("/proc/sys/kernel/random/boot_id") >> boot)) return 0;
  return std::hash<std::string>{}(message("{} {}", boot, table.st_ino));
}

[[noreturn]] void exit_with(const std::string& reason, int status) {
  std::fprintf(stderr, "hetu: %s\n", reason.c_str());
  std::fflush(stdout);
  _exit(status);
}

}  // namespace

Job::Job() : fork_generation_(fork_generation()), peers_(1) { peers_[0].host = own_host(); }

Job& Job::get() {
  // Never destroyed: its threads outlast the static objects.
  static Job* const job = new Job;
  static std::once_flag joined;
  std::call_once(joined, [] {
    if (launched_ranks() > 1) job->join();
  });
  return *job;
}

Job* Job::shared() {
  Job* const job = shared_job;
  return job != nullptr && job->fork_generation_ == fork_generation() ? job : nullptr;
}

void Job::join() {
  if (failure_) throw Error(*failure_);
  const Launcher launcher = launcher_of_job();
  rank_ = launcher.checked_rank();
  if (is_subprocess_of_rank()) {
    is_subprocess_ = true;
    peers_.resize(static_cast<size_t>(launcher.ranks));
    return;
  }
  transport_ = &transport_for(launcher);
  job_timeout();
  rendezvous_ = prepare_start(launcher, *transport_);
  try {
    start_transport(launcher);
    greet(launcher);
  } catch (...) {
    unlink_shared_memory();
    throw;
  }
  unlink_shared_memory();
  watchdog_ = std::thread([this] { watch(); });
}

void Job::start_transport(const Launcher& launcher) {
  library_ = create_host_stream();
  const auto start = [this, launcher] {
    transport_->start([] { leave_once(0); });
    require_launched_size(launcher, transport_->size());
  };
  call_library(*library_, start, {}, kStart);
  rank_ = transport_->rank();
  peers_.assign(static_cast<size_t>(transport_->size()), {own_host()});
  connected_ = true;
  shared_job = this;
  leave_at_exit();
}

void Job::leave_once(int status) {
  static bool has_left = false;
  Job* const job = shared();
  if (job != nullptr && !std::exchange(has_left, true)) job->leave(status);
}

void Job::leave_at_exit() {
  on_exit([](int status, void*) { leave_once(status); }, nullptr);
}

void Job::greet(const Launcher& launcher) {
  const uint64_t table = process_table();
  const Ranks ranks = others();
  for (const int rank : ranks) post(rank, {.kind = Kind::Greeting, .count = getpid(), .place = table}, own_host());
  const std::vector<Notice> notices = read(ranks, {Kind::Greeting, 0, 0}, kStart);
  for (size_t i = 0; i < ranks.size(); ++i) {
    const Envelope& envelope = notices[i].envelope;
    peer(ranks[i]).host = notices[i].text;
    if (table != 0 && envelope.place == table) peer(ranks[i]).process = static_cast<int>(envelope.count);
  }
  // A launcher knows only of the ranks that it has started itself, and several may share a machine.
  const auto is_near = [](const Peer& other) { return other.process != 0; };
  const auto local_ranks = static_cast<int>(std::ranges::count_if(peers_, is_near)) + 1;
  const auto local_rank = static_cast<int>(std::count_if(peers_.begin(), peers_.begin() + rank_, is_near));
  if (local_ranks > 1 && local_ranks >= launcher.local_ranks) take_share_of_cores(launcher, local_rank, local_ranks);
}

void Job::heed_rendezvous() {
  if (rendezvous_ == nullptr || failure_) return;
  if (const std::optional<Error> error = rendezvous_->failure()) fail_locked(*error);
}

void Job::watch() {
  std::unique_lock lock(mutex_);
  while (!finished_) {
    try {
      collect();
      heed_rendezvous();
      if (!failure_) drop_delivered();
    } catch (const Error& error) {
      fail_locked(error.about(message("rank {}", rank_)));
    }
    const Clock::time_point now = Clock::now();
    if (failure_ && now > failed_at_ + kGrace) exit_with(message("rank {} stops: {}", rank_, failure_->what()), 1);
    const auto push = std::clamp<Clock::duration>((now - last_moved_) / 4, kShortestPush, kLongestPush);
    changed_.wait_for(lock, send_queue_.empty() ? kWatchInterval : push);
  }
}

void Job::fail_locked(const Error& error) {
  if (failure_) return;
  failure_ = error;
  failed_at_ = Clock::now();
  if (!connected_) return;
  // These are the last calls of MPI, which might otherwise touch the memory of abandoned requests.
  try {
    tell_all({Kind::Failure, error.kind()}, error.what());
    while (!notes_.empty() && Clock::now() < failed_at_ + kLastWords) {
      std::erase_if(notes_, [](const std::unique_ptr<Request>& note) { return note->done(); });
      std::this_thread::yield();
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the launcher ends those that cannot be told
  }
}

void Job::note_failure(const Error& error) {
  const std::scoped_lock lock(mutex_);
  fail_locked(error);
}

void Job::end_locked(const Error& error) {
  fail_locked(error);
  throw error;
}

void Job::end(const Error& error) {
  note_failure(error);
  throw error;
}

// A rank that fails exits without finishing MPI, which would wait for the others.
void Job::leave(int status) {
  set_wait_poll(nullptr);
  if (const auto first = leave_servers.load()) first(status);
  if (status != 0) {
    note_failure({ErrorKind::Communication, message("rank {} has exited with status {}", rank_, status)});
    return;
  }
  try {
    await_the_others();
    disconnect();
    Group::close_device_channels(std::string(kEnd));
    call_library(*library_, [this] { transport_->finish(); }, {}, kEnd);
    if (rendezvous_ != nullptr) rendezvous_->leave();
    const std::scoped_lock lock(mutex_);
    leaver_ = {};
  } catch (const Error& error) {
    note_failure(error);
    exit_with(error.what(), 1);
  }
}

// They may have hours of work of their own left, so this lasts as long as they answer.
void Job::await_the_others() {
  std::fflush(stdout);
  Clock::time_point pinged = Clock::now();
  std::unique_lock lock(mutex_);
  require_running(kEnd);
  // MPI must not be finished under another thread's request.
  if (!transfers_.empty()) throw too_late_for(transfers_.front());
  report_progress();
  tell_all({Kind::Leaving});
  leaving_ = true;
  leaver_ = std::this_thread::get_id();
  const Clock::time_point start = pinged;
  for (Backoff backoff;; lock.unlock(), backoff.pause(), lock.lock()) {
    collect();
    require_running(kEnd);
    drop_delivered();
    const Clock::time_point now = Clock::now();
    const std::chrono::duration<double> timeout(job_timeout());
    const bool pings = now - pinged > timeout / 4;
    if (pings) pinged = now;
    bool all_left = true;
    for (const int rank : others()) {
      const Peer& other = peer(rank);
      for (const auto& [inbox, notices] : other.inboxes) {
        require(std::get<Kind>(inbox) != Kind::Message, ErrorKind::Communication,
                "rank {} has reached the end of its program, but never received rank {}'s {}", rank_, rank,
                notices.front().text);
      }
      all_left &= other.left;
      if (other.left) continue;
      if (pings) post_locked(rank, {Kind::Ping}, "");
      require(now - std::max(other.heard, start) < timeout, ErrorKind::Timeout,
              "rank {} waits for {}, but rank {} has not answered for {} s", rank_, kEnd, rank, timeout.count());
    }
    if (!send_queue_.empty()) {
      const PendingSend& pending = send_queue_.front();
      require(now - std::max(last_moved_, start) < timeout, ErrorKind::Timeout,
              "rank {} has waited {} s for rank {} to receive its {}", rank_, timeout.count(), pending.peer,
              pending.what);
    } else if (all_left) {
      tell_all({Kind::Farewell});
      return;
    }
  }
}

// MPI may be finished only when every note has been received, and a ping can follow its sender's leaving.
void Job::disconnect() {
  const auto missing = [&] {
    Ranks ranks = others();
    std::erase_if(ranks, [&](int rank) { return peer(rank).inboxes.contains({Kind::Farewell, 0, 0}); });
    return ranks;
  };
  const auto over = [&] {
    finished_ = notes_.empty() && missing().empty();
    connected_ = !finished_;
    return finished_;
  };
  wait({kEnd, over, missing, false});
  changed_.notify_all();
  watchdog_.join();
}

}  // namespace hetu::comm

namespace hetu {

void flush_messages() {
  if (comm::Job* const job = comm::Job::shared()) job->flush();
}

void fail_job(const std::string& reason) {
  comm::Job* const job = comm::Job::shared();
  if (job != nullptr) job->note_failure({ErrorKind::Communication, message("rank {} failed: {}", job->rank(), reason)});
}

void abort_job(const std::string& reason, int status) {
  fail_job(reason);
  comm::exit_with(reason, status);
}

}  // namespace hetu

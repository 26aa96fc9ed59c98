// The notes and the waits. How a job starts and ends is in job_life.cpp, and roll calls are in roll_call.cpp.
#include "comm/job.h"

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <fstream>
#include <future>
#include <utility>

#include "backend/backlog.h"
#include "backend/waiting.h"
#include "core/parallel.h"
#include "hetu/core/timeout.h"

namespace hetu::comm {
namespace {

using namespace std::chrono_literals;
using Kind = Envelope::Kind;

// A longer note would no longer travel at once.
constexpr size_t kMaxText = 2000;

constexpr size_t kMaxNamedRanks = 8;

// A sender that is this far ahead of its receivers waits, or a fast stage would fill the memory.
constexpr size_t kMaxUndelivered = size_t{1} << 30;

// The seconds between two looks at the ranks that a wait is missing.
constexpr double kLookInterval = 0.05;

// A rank that has waited this many seconds, or a quarter of its timeout, says how far it has come.
constexpr double kSilence = 1;

// The rank that failed gets this long to exit first, since a launcher shows the first error and returns its status.
constexpr auto kHeadStart = 250ms;

/// The letter of a process's state in /proc, 'X' if it is gone, or '?' if its file cannot be read.
char state_of_process(int process) {
  std::string line;
  std::getline(std::ifstream(message("/proc/{}/stat", process)), line);
  const size_t name_end = line.rfind(") ");
  if (name_end != std::string::npos) return line[name_end + 2];
  return kill(process, 0) != 0 && errno == ESRCH ? 'X' : '?';
}

}  // namespace

std::string name_ranks(std::span<const int> ranks) {
  if (ranks.empty()) return "the other ranks";
  std::string text = message("{} {}", ranks.size() == 1 ? "rank" : "ranks", ranks[0]);
  for (size_t i = 1; i < std::min(ranks.size(), kMaxNamedRanks); ++i) {
    text += message("{}{}", i + 1 == ranks.size() ? " and " : ", ", ranks[i]);
  }
  return ranks.size() > kMaxNamedRanks ? message("{} and {} more", text, ranks.size() - kMaxNamedRanks) : text;
}

Job::Ranks Job::others() const {
  Ranks ranks;
  for (int rank = 0; rank < size(); ++rank) {
    if (rank != rank_) ranks.push_back(rank);
  }
  return ranks;
}

void Job::require_rank() const {
  require(fork_generation() == fork_generation_, ErrorKind::Communication, "a forked child is no rank of the job");
  require(!is_subprocess_, ErrorKind::Communication,
          "this process was started by rank {}. It may ask for that rank and the job's size, but is no rank itself",
          rank_);
}

const std::string& Job::host(int rank) const {
  if (is_subprocess_) require_rank();
  return peers_[static_cast<size_t>(rank)].host;
}

Error Job::disagreement(std::string_view what, int other, std::string_view theirs) const {
  return {ErrorKind::Communication,
          message("the ranks disagree: rank {} is at {}, but rank {} at {}{}. They must make the same collective calls "
                  "in the same order",
                  rank_, what, other, theirs,
                  what == theirs ? ", and only one of them within a training step or on a GPU" : "")};
}

Error Job::too_late_for(std::string_view what) const {
  return {ErrorKind::Communication,
          message("rank {} has reached the end of its program, so it cannot finish {}", rank_, what)};
}

void Job::require_running(std::string_view what) {
  if (is_shut_out()) throw too_late_for(what);
  if (!failure_) return;
  if (failure_is_foreign_) std::this_thread::sleep_until(failed_at_ + kHeadStart);
  fail(failure_->kind(), "rank {} cannot finish {}, since the job has failed: {}", rank_, what, failure_->what());
}

void Job::post_locked(int peer, const Envelope& envelope, std::string_view text) {
  std::string bytes(reinterpret_cast<const char*>(&envelope), sizeof envelope);
  bytes += text.substr(0, kMaxText);
  notes_.push_back(transport_->post(std::move(bytes), peer));
}

void Job::post(int peer, const Envelope& envelope, std::string_view text, std::string_view what) {
  require_rank();
  const std::scoped_lock lock(mutex_);
  require_running(what.empty() ? text : what);
  post_locked(peer, envelope, text);
}

void Job::tell_all(const Envelope& envelope, std::string_view text) {
  for (const int rank : others()) post_locked(rank, envelope, text);
}

Position Job::advance(uint64_t group, std::span<const int> others, uint64_t digest, std::string_view what,
                      bool announces) {
  require_rank();
  const std::scoped_lock lock(mutex_);
  require_running(what);
  OwnProgress& own = progress_[group];
  own.what = what.substr(0, kMaxText);
  own.others = others;
  own.is_reported = announces;
  return own.position = {own.position.number + 1, digest};
}

void Job::report_progress() {
  for (auto& [group, own] : progress_) {
    if (std::exchange(own.is_reported, true)) continue;
    for (const int rank : own.others)
      post_locked(rank, {.kind = Kind::Progress, .group = group, .position = own.position}, own.what);
  }
}

/// Those that have not said that they are at this rank's position, or past it. Ends the job if one is at another call.
Job::Ranks Job::absent_from(uint64_t group) {
  const OwnProgress& own = progress_.at(group);
  Ranks absent;
  for (const int rank : own.others) {
    const Progress& theirs = peer(rank).progress[group];
    if (theirs.position.number < own.position.number) absent.push_back(rank);
    else if (theirs.position.number == own.position.number && theirs.position.digest != own.position.digest)
      end_locked(disagreement(own.what, rank, theirs.what));
  }
  return absent;
}

void Job::collect() {
  while (connected_ && !failure_) {
    while (!notes_.empty() && notes_.front()->done()) notes_.pop_front();
    const std::optional<Note> note = transport_->next_note();
    if (!note) return;
    Notice notice{.text = note->bytes.substr(sizeof(Envelope))};
    std::memcpy(&notice.envelope, note->bytes.data(), sizeof(Envelope));
    file(note->sender, std::move(notice));
  }
}

void Job::file(int sender, Notice notice) {
  Peer& from = peer(sender);
  const Envelope envelope = notice.envelope;
  from.heard = Clock::now();
  if (envelope.position.number > 0) from.progress[envelope.group] = {envelope.position, notice.text};
  switch (envelope.kind) {
    case Kind::Waiting: from.waiting = std::move(notice.text); break;
    case Kind::Ping:
      if (!leaving_) post_locked(sender, {Kind::Pong}, "");
      break;
    case Kind::Pong:
    case Kind::Progress: break;
    case Kind::Wanted:
      for (PendingSend& pending : send_queue_) {
        if (pending.number == envelope.count && pending.handover) pending.request = pending.handover(notice);
      }
      last_moved_ = from.heard;
      break;
    case Kind::Leaving: from.left = true; break;
    case Kind::Present:
      from.present = envelope.count;
      from.roll_call_text = std::move(notice.text);
      break;
    case Kind::Confirmed: from.confirmed = envelope.count; break;
    case Kind::Absent:
      if (envelope.count == in_roll_call_) roll_call_failed_ = true;
      last_roll_call_ = std::max(last_roll_call_, envelope.count);
      break;
    case Kind::Failure:
      failure_.emplace(envelope.error, notice.text);
      failure_is_foreign_ = true;
      failed_at_ = from.heard;
      break;
    default: from.inboxes[{envelope.kind, envelope.group, envelope.tag}].push_back(std::move(notice));
  }
}

void Job::drop_delivered() {
  send_queue_.remove_if([&](const PendingSend& pending) {
    if (!pending.delivered()) return false;
    queued_bytes_ -= pending.tensor.bytes();
    last_moved_ = Clock::now();
    return true;
  });
}

std::vector<Notice> Job::read(std::span<const int> peers, const Inbox& inbox, std::string_view what, bool keep) {
  const auto has_come = [&](int rank) { return peer(rank).inboxes.contains(inbox); };
  std::vector<Notice> notices;
  const auto take_all = [&] {
    if (!std::ranges::all_of(peers, has_come)) return false;
    for (const int rank : peers) {
      const auto found = peer(rank).inboxes.find(inbox);
      notices.push_back(found->second.front());
      if (!keep) found->second.pop_front();
      if (found->second.empty()) peer(rank).inboxes.erase(found);
    }
    return true;
  };
  if (peers.size() == 1 && peers[0] == rank_) {
    require_rank();
    const std::scoped_lock lock(mutex_);
    require(take_all(), ErrorKind::Value, "{} would wait for ever: this rank has sent itself nothing", what);
    return notices;
  }
  const auto group = std::get<Kind>(inbox) == Kind::Collective ? std::optional(std::get<1>(inbox)) : std::nullopt;
  wait({what, take_all, [&] {
    Ranks missing;
    std::ranges::remove_copy_if(peers, std::back_inserter(missing), has_come);
    return missing;
  }, true, 0, group});
  return notices;
}

void Job::send(int peer, Envelope envelope, Tensor tensor, std::string_view what, Handover handover) {
  require_rank();
  std::unique_lock lock(mutex_);
  require_running(what);
  if (peer == rank_) {
    file(peer, {envelope, "", std::move(tensor)});
    return;
  }
  while (!send_queue_.empty() && send_queue_.front().delivered()) {
    queued_bytes_ -= send_queue_.front().tensor.bytes();
    send_queue_.pop_front();
  }
  // Negative tags are a divided model's, whose workers wait between runs: within one, they may all be sending.
  if (queued_bytes_ > kMaxUndelivered && envelope.tag >= 0) {
    lock.unlock();
    flush(kMaxUndelivered);
    lock.lock();
    require_running(what);
  }
  // The note comes last, so that nobody waits for a message that the transport has refused.
  envelope.count = messages_sent_++;
  std::unique_ptr<Request> request;
  if (!handover) request = transport_->send(tensor.data(), tensor.bytes(), peer, static_cast<uint64_t>(envelope.count));
  queued_bytes_ += tensor.bytes();
  if (send_queue_.empty()) changed_.notify_all();
  send_queue_.push_back(
      {std::move(request), std::move(tensor), peer, std::string(what), envelope.count, std::move(handover)});
  last_moved_ = Clock::now();
  post_locked(peer, envelope, what);
}

void Job::flush(std::optional<size_t> bytes) {
  // Each delivery starts a new wait, so a slow receiver is not taken for one that has stalled.
  for (;;) {
    std::unique_lock lock(mutex_);
    if (bytes ? queued_bytes_ <= *bytes : send_queue_.empty()) return;
    const size_t before = send_queue_.size();
    const int receiver = send_queue_.front().peer;
    const std::string what = send_queue_.front().what;
    lock.unlock();
    const auto any_delivered = [&] {
      drop_delivered();
      return send_queue_.size() < before;
    };
    wait({what, any_delivered, [&] { return Ranks{receiver}; }, false});
  }
}

void Job::transfer(const std::function<std::unique_ptr<Request>()>& start, size_t bytes, std::span<const int> peers,
                   std::string_view what, std::optional<uint64_t> group) {
  // It starts within the wait: so never once the job has failed, and failing to start fails the job.
  std::unique_ptr<Request> request;
  std::list<std::string>::iterator listed;
  const auto done = [&] {
    if (!request) {
      listed = transfers_.emplace(transfers_.end(), what);
      request = start();
    }
    if (!request->done()) return false;
    transfers_.erase(listed);
    return true;
  };
  // Those that are held up by another say so.
  const auto suspects = [&] {
    Ranks quiet;
    std::ranges::copy_if(peers, std::back_inserter(quiet), [&](int rank) { return peer(rank).waiting.empty(); });
    return quiet.empty() ? Ranks(peers.begin(), peers.end()) : quiet;
  };
  wait({what, done, suspects, false, bytes, group});
}

void Job::call_library(Stream& thread, std::function<void()> call, std::span<const int> peers, std::string_view what,
                       std::optional<uint64_t> group) {
  using Task = std::packaged_task<void()>;
  struct Call final : Request {
    bool done() override {
      const bool ready = result.wait_for(0s) == std::future_status::ready;
      if (ready) result.get();
      return ready;
    }
    std::future<void> result;
  };
  const auto start = [&] {
    auto request = std::make_unique<Call>();
    auto task = std::make_unique<Task>(std::move(call));
    request->result = task->get_future();
    thread.call([](void* owned) { (*std::unique_ptr<Task>(static_cast<Task*>(owned)))(); }, task.release());
    return request;
  };
  transfer(start, 0, peers, what, group);
}

void Job::wait(const Wait& wait) {
  require_rank();
  bool announced = false;
  double next_look = kLookInterval;
  try {
    for (Backoff backoff(wait.bytes);; backoff.pause()) {
      const std::scoped_lock lock(mutex_);
      // A thread that only listens leaves nothing undone when the program ends.
      if (is_shut_out() && wait.needs_them) break;
      collect();
      require_running(wait.what);
      if (wait.over()) {
        if (announced) tell_all({Kind::Waiting});
        return;
      }
      const double seconds = backoff.seconds();
      if (seconds < next_look) continue;
      next_look = seconds + kLookInterval;
      look_into(wait, seconds, announced);
    }
  } catch (const Error& error) {
    note_failure(error.about(message("rank {} failed in {}", rank_, wait.what)));
    throw;
  } catch (...) {
    note_failure({ErrorKind::Communication, message("rank {} was interrupted in {}", rank_, wait.what)});
    throw;
  }
  throw too_late_for(wait.what);
}

void Job::look_into(const Wait& wait, double seconds, bool& announced) {
  const double timeout = job_timeout();
  if (connected_ && seconds > std::min(kSilence, timeout / 4)) report_progress();
  Ranks missing = wait.group ? absent_from(*wait.group) : Ranks{};
  const bool needs_them = wait.needs_them || !missing.empty();
  if (missing.empty()) missing = wait.missing();
  for (const int rank : missing) {
    // This rank cannot come to a roll call while it waits for one who is in it.
    if (needs_them && peer(rank).present > last_roll_call_) call_off(peer(rank).present);
    const bool left = needs_them && peer(rank).left;
    const bool gone = peer(rank).process != 0 && std::strchr("XZ", state_of_process(peer(rank).process)) != nullptr;
    // Its last note, which says why, may still be unread. So it counts as dead only from the next look on.
    const bool died = gone && std::exchange(peer(rank).gone, true);
    if (!left && !died) continue;
    end_locked({ErrorKind::Communication, message("rank {} has {}, but rank {} waits for it in {}", rank,
                                                  died ? "died" : "reached the end of its program", rank_, wait.what)});
  }
  if (!connected_) heed_rendezvous();
  if (seconds > timeout / 2 && connected_ && !leaving_ && !std::exchange(announced, true)) {
    tell_all({Kind::Waiting}, message("waits for {} in {}", name_ranks(missing), wait.what));
  }
  if (seconds < timeout) return;
  end_locked({ErrorKind::Timeout, message("rank {} has waited {} s for {} in {}.{} If that is to be expected, raise "
                                          "the Executor's timeout or HETU_TIMEOUT",
                                          rank_, timeout, name_ranks(missing), wait.what, explain_absence(missing))});
}

/// Those that are missing may be waiting in turn, for the one at fault.
std::string Job::explain_absence(const Ranks& missing) {
  std::string text;
  size_t named = 0;
  for (const int rank : others()) {
    const Peer& other = peer(rank);
    const bool is_missing = std::ranges::count(missing, rank) > 0;
    if (is_missing && other.process != 0 && state_of_process(other.process) == 'T') {
      text += message(" Rank {} has been stopped.", rank);
    } else if (!other.waiting.empty() && ++named <= kMaxNamedRanks) {
      text += message(" Rank {} {}.", rank, other.waiting);
    }
  }
  return text;
}

}  // namespace hetu::comm

void hetu::await_backlog() {
  if (comm::Job* const job = comm::Job::shared()) job->flush(comm::kMaxUndelivered);
}

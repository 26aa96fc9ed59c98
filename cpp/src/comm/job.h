// This process among the others of its job: the notes that they exchange, the waits for them, and how the job ends.
//
// A note goes before each message, and before a collective that is new to its group. A rank that is held up in any
// other says how far it has come, so the ranks still learn who is missing, or has come with something else.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <thread>

#include "backend/meeting.h"
#include "backend/rendezvous.h"
#include "backend/transport.h"
#include "hetu/core/error.h"
#include "hetu/core/stream.h"

namespace hetu::comm {

/// A point in a group's sequence of collective calls, which all its members must pass alike.
struct Position {
  int64_t number = 0;
  uint64_t digest = 0;
};

/// The fixed part of a note.
struct Envelope {
  enum class Kind : uint8_t {
    Greeting,    ///< The text is the sender's host, and `count` its process.
    Collective,  ///< The sender has come to the one that the text describes.
    Progress,    ///< Likewise, and it has not announced it.
    Message,     ///< A tensor follows; from a `place`, only once it is wanted.
    Wanted,      ///< The message that `count` numbers, at `place`. The text may be a library's token.
    Waiting,     ///< The sender has long been waiting, as the text says.
    Ping,
    Pong,
    Leaving,   ///< The sender's program has ended well.
    Farewell,  ///< The sender's last note.
    Failure,
    Present,    ///< The sender has come to the roll call that `count` numbers, with the text.
    Confirmed,  ///< It has heard all ranks say so.
    Absent,     ///< That roll call has failed.
  };

  Kind kind = Kind::Collective;
  ErrorKind error = ErrorKind::Communication;  ///< Of a failure.
  uint64_t group = 0;
  int64_t tag = 0;
  int64_t count = 0;   ///< Of an all-to-all, the elements for the reader. Of a message, its number.
  uint64_t place = 0;  ///< The identity of the sender's device; in a greeting, that of its table of processes.
  TensorType type;
  Position position;  ///< Of a collective, as are the next.
  StepTerms terms;
  SharedStep step;
};

struct Notice {
  Envelope envelope;
  std::string text;
  Tensor tensor;  ///< Of a message that a rank sends to itself.
};

/// The notices of one kind, group and tag, which are read in order.
using Inbox = std::tuple<Envelope::Kind, uint64_t, int64_t>;

/// Ranks are the world's. Any thread may call it. Once the job has failed, every call that would communicate throws.
class Job {
 public:
  /// Joins it on the first call.
  static Job& get();

  /// Null unless this process has joined others.
  static Job* shared();

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(peers_.size()); }
  const std::string& host(int rank) const;
  Transport& transport() const { return *transport_; }

  /// `what` is for errors, where the text will not do.
  void post(int peer, const Envelope& envelope, std::string_view text, std::string_view what = {});

  /// Moves on to a group's next position, which `what` describes. `others` must last as long as the process. If the
  /// caller does not announce it, they hear of it only if this rank is held up, calls the roll or leaves.
  Position advance(uint64_t group, std::span<const int> others, uint64_t digest, std::string_view what, bool announces);

  /// Waits for the next notice in `inbox` from each of `peers`. `what` is for errors.
  std::vector<Notice> read(std::span<const int> peers, const Inbox& inbox, std::string_view what, bool keep = false);

  /// Starts to move a message that is wanted. It is called with the lock held, so it must not block.
  using Handover = std::function<std::unique_ptr<Request>(const Notice& wanted)>;

  /// Announces `tensor`, which is nobody else's, and keeps it until it is received. Without a handover, it is on the
  /// host and leaves at once.
  void send(int peer, Envelope envelope, Tensor tensor, std::string_view what, Handover handover = {});

  /// Starts what `peers` have agreed to, and waits for it. With a `group`, they may not have come to its position yet.
  void transfer(const std::function<std::unique_ptr<Request>()>& start, size_t bytes, std::span<const int> peers,
                std::string_view what, std::optional<uint64_t> group = {});

  /// Gives a deadline to a call that has none. It may stay on `thread` for ever, so it must own what it uses.
  void call_library(Stream& thread, std::function<void()> call, std::span<const int> peers, std::string_view what,
                    std::optional<uint64_t> group = {});

  /// As `hetu::roll_call`.
  RollCall roll_call(const std::string& text, double patience);

  /// Throws in a child process. Call it before taking a lock, which a thread of the parent may have held.
  void require_rank() const;

  /// Waits until all messages are received, or all but `bytes` of them.
  void flush(std::optional<size_t> bytes = std::nullopt);

  /// Makes the process leave its job at exit, before the exit handlers that have been registered so far.
  static void leave_at_exit();

  /// Tells the others, unless the job has failed already.
  void note_failure(const Error& error);
  [[noreturn]] void end(const Error& error);
  Error disagreement(std::string_view what, int other, std::string_view theirs) const;

 private:
  using Clock = std::chrono::steady_clock;
  using Ranks = std::vector<int>;

  struct Progress {
    Position position;
    std::string what;
  };

  struct OwnProgress : Progress {
    std::span<const int> others;
    bool is_reported = true;
  };

  struct Peer {
    std::string host;
    int process = 0;  // if this one can see it
    std::map<Inbox, std::deque<Notice>> inboxes;
    std::map<uint64_t, Progress> progress;  // by group, as last heard
    std::string waiting;                    // what it last said that it waits in
    Clock::time_point heard = Clock::now();
    int64_t present = 0;  // the last roll call that it came to
    int64_t confirmed = 0;
    std::string roll_call_text;
    bool left = false;
    bool gone = false;  // whether its process has been seen to have ended
  };

  struct PendingSend {
    bool delivered() const { return request && request->done(); }

    std::unique_ptr<Request> request;
    Tensor tensor;
    int peer = 0;
    std::string what;
    int64_t number = 0;
    Handover handover;
  };

  struct Wait {
    std::string_view what;
    std::function<bool()> over;
    std::function<Ranks()> missing;
    bool needs_them = true;  ///< False if they may have done their part and left.
    size_t bytes = 0;
    std::optional<uint64_t> group;  ///< Whose latest position this wait is at.
  };

  Job();
  void join();
  void start_transport(const Launcher& launcher);
  void greet(const Launcher& launcher);
  static void leave_once(int status);
  void watch();
  void leave(int status);
  void await_the_others();
  void disconnect();
  void wait(const Wait& wait);
  Peer& peer(int rank) { return peers_[static_cast<size_t>(rank)]; }
  Ranks others() const;

  // These need the lock.
  void require_running(std::string_view what);
  bool is_shut_out() const { return leaving_ && std::this_thread::get_id() != leaver_; }
  Error too_late_for(std::string_view what) const;
  void post_locked(int peer, const Envelope& envelope, std::string_view text);
  void tell_all(const Envelope& envelope, std::string_view text = "");
  void collect();
  void file(int sender, Notice notice);
  void drop_delivered();
  void report_progress();
  Ranks absent_from(uint64_t group);
  void heed_rendezvous();
  void call_off(int64_t roll_call);
  void look_into(const Wait& wait, double seconds, bool& announced);
  std::string explain_absence(const Ranks& missing);
  void fail_locked(const Error& error);
  [[noreturn]] void end_locked(const Error& error);

  const int fork_generation_;
  Transport* transport_ = nullptr;  // null in a world of one
  Rendezvous* rendezvous_ = nullptr;
  bool is_subprocess_ = false;
  std::unique_ptr<Stream> library_;  // the thread that starts and finishes it
  int rank_ = 0;
  std::thread watchdog_;

  std::mutex roll_call_mutex_;  // held through one
  std::mutex mutex_;            // for the rest
  std::condition_variable changed_;
  std::vector<Peer> peers_;
  std::map<uint64_t, OwnProgress> progress_;    // by group
  std::deque<std::unique_ptr<Request>> notes_;  // on their way
  std::list<PendingSend> send_queue_;           // likewise
  size_t queued_bytes_ = 0;
  int64_t messages_sent_ = 0;
  Clock::time_point last_moved_;  // when a message was last sent or delivered
  int64_t last_roll_call_ = 0;    // that this rank came to, or knows to have failed
  int64_t in_roll_call_ = 0;
  bool roll_call_failed_ = false;
  bool connected_ = false;
  std::list<std::string> transfers_;  // what the waits that have a request are in
  bool leaving_ = false;
  std::thread::id leaver_;  // the one thread that may then communicate, until it has left
  bool finished_ = false;
  std::optional<Error> failure_;
  bool failure_is_foreign_ = false;
  Clock::time_point failed_at_;
};

/// "rank 1", or "ranks 1, 2 and 5".
std::string name_ranks(std::span<const int> ranks);

}  // namespace hetu::comm

// One pool of threads serves every caller. A job's parts are dealt into lanes, and any thread may claim a lane, so a
// caller never waits for a thread that has not begun: it does that work itself. No one calls sched_yield, which beside
// a busy process gives up a whole time slice.
#include "core/team.h"

#include <linux/futex.h>
#include <sched.h>
#include <strings.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <cstdlib>
#include <mutex>
#include <span>
#include <system_error>
#include <thread>
#include <utility>

#include "core/cores.h"
#include "core/parallel.h"

namespace hetu {
namespace {

constexpr size_t kCacheLine = 64;
constexpr int kLanesInWord = 64;
constexpr int kMostCallers = 8;  // Further ones compute alone.
constexpr uint64_t kMostItems = uint64_t{1} << 32;

/// Rests between the looks of a thread that waits, and tells it when to sleep instead.
class Patience {
 public:
  /// `awaited_core` is where the thread that it waits for was last seen.
  bool rest(const std::atomic<int>& awaited_core) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
    if (++looks_ % kLooksPerCheck != 0) return true;
    static const char* const policy = std::getenv("OMP_WAIT_POLICY");
    static const bool passive = policy != nullptr && strcasecmp(policy, "passive") == 0;
    static const int cores = usable_cores();
    if (passive || team_size() > cores || awaited_core.load(std::memory_order_relaxed) == sched_getcpu()) return false;
    const auto now = std::chrono::steady_clock::now();
    if (looks_ == kLooksPerCheck) end_ = now + kSpinTime;
    return now < end_;
  }

 private:
  static constexpr int kLooksPerCheck = 32;
  static constexpr std::chrono::microseconds kSpinTime{300};

  int looks_ = 0;
  std::chrono::steady_clock::time_point end_;
};

/// Where one thread sleeps. `std::atomic::wait` would yield first.
class Sleeper {
 public:
  /// Whoever makes `ready()` true calls `wake` afterwards. It may also return early.
  template <class Ready>
  void sleep_unless(const Ready& ready) {
    asleep_ = 1;
    if (!ready()) syscall(SYS_futex, &asleep_, FUTEX_WAIT_PRIVATE, 1, nullptr);
    asleep_ = 0;
  }

  void wake() {
    if (asleep_ == 1 && asleep_.exchange(0) == 1) syscall(SYS_futex, &asleep_, FUTEX_WAKE_PRIVATE, 1);
  }

 private:
  std::atomic<int> asleep_{0};
};

/// A count of tasks that other threads have taken over, and the thread that waits for them.
class Countdown {
 public:
  void add(int64_t tasks) { left_.fetch_add(tasks, std::memory_order_relaxed); }
  void begin_one() { core_.store(sched_getcpu(), std::memory_order_relaxed); }

  void finish_one() {
    if (--left_ == 0) sleeper_.wake();
  }

  /// Meanwhile calls `work()`, which says whether it found any.
  template <class Work>
  void await(const Work& work) {
    for (Patience patience; left_ != 0;) {
      if (work()) patience = {};
      else if (!patience.rest(core_)) sleeper_.sleep_unless([&] { return left_ == 0; });
    }
  }

 private:
  std::atomic<int64_t> left_{0};
  std::atomic<int> core_{-1};
  Sleeper sleeper_;
};

/// A part that a thread has finished. Until that job ends, its scratch memory serves the items that the thread takes.
struct FinishedPart {
  uint32_t job = 0;
  int part = 0;
};

/// The items of one lane. Its thread takes them from the front, and helpers from the back.
class alignas(kCacheLine) Offer {
 public:
  using Body = void (*)(const void*, int64_t, int);

  void run(int64_t count, Body body, const void* context, uint32_t job, int part) {
    body_ = body;
    context_ = context;
    back_.store(count, std::memory_order_relaxed);
    state_.store(job * kMostItems + static_cast<uint64_t>(count), std::memory_order_release);
    int64_t own = 0;
    while (claim(job)) body(context, own++, part);
    helped_.add(count - own);
    helped_.await([] { return false; });
  }

  /// The owner waits for a claimed item, so only after a claim may the rest be read.
  bool help(FinishedPart finished) {
    if (!claim(finished.job)) return false;
    helped_.begin_one();
    body_(context_, --back_, finished.part);
    helped_.finish_one();
    return true;
  }

 private:
  bool claim(uint32_t job) {
    uint64_t state = state_.load(std::memory_order_acquire);
    while (state % kMostItems > 0 && state / kMostItems == job) {
      if (state_.compare_exchange_weak(state, state - 1, std::memory_order_acq_rel)) return true;
    }
    return false;
  }

  std::atomic<uint64_t> state_{0};  // the job's number, and below it the count of unclaimed items
  std::atomic<int64_t> back_{0};
  Countdown helped_;
  Body body_ = nullptr;
  const void* context_ = nullptr;
};

/// The part that a thread is computing.
struct Role {
  bool within_part = false;
  int part = 0;
  Offer* offer = nullptr;
  uint32_t job = 0;
};

thread_local Role role;

struct Parts {
  int count = 0;
  void (*body)(const void*, int) = nullptr;
  const void* context = nullptr;

  void run(int first, int step, Offer* offer = nullptr, uint32_t job = 0) const {
    const Role before = role;
    for (int part = first; part < count; part += step) {
      role = {true, part, offer, job};
      body(context, part);
    }
    role = before;
  }
};

void wake_worker(int lane);

/// Where one caller at a time posts its jobs. A job stays until every lane that was claimed is finished.
class Board {
 public:
  bool occupy() { return !occupied_.exchange(true, std::memory_order_acquire); }

  /// Runs a job, and then leaves the board.
  void lead(const Parts& parts, int lanes) {
    parts_ = parts;
    lanes_.store(lanes, std::memory_order_relaxed);
    ++job_;
    leader_core_.store(sched_getcpu(), std::memory_order_relaxed);
    unfinished_.add(lanes - 1);
    // The last word first, so that a lane finds those open whose threads it wakes.
    for (int first = (lanes - 1) / kLanesInWord * kLanesInWord; first >= 0; first -= kLanesInWord) {
      const uint64_t all = ~uint64_t{0} >> std::max(kLanesInWord - (lanes - first), 0);
      word_of(first) = first == 0 ? all - 1 : all;
    }
    const FinishedPart finished = run_lane(0);
    for (int lane = 0; (lane = open_lane()) > 0;) {
      if (claim(lane)) serve(lane);
    }
    int turn = 0;
    unfinished_.await([&] { return help(finished, turn); });
    occupied_.store(false, std::memory_order_release);
  }

  bool is_open(int lane) { return (word_of(lane) & bit_of(lane)) != 0; }
  bool claim(int lane) { return is_open(lane) && (word_of(lane).fetch_and(~bit_of(lane)) & bit_of(lane)) != 0; }

  /// One that nobody has claimed, or 0.
  int open_lane() {
    for (int first = 0; first < lanes_.load(std::memory_order_relaxed); first += kLanesInWord) {
      if (const uint64_t open = word_of(first); open != 0) return first + std::countr_zero(open);
    }
    return 0;
  }

  /// Runs a lane that this thread has claimed.
  FinishedPart serve(int lane) {
    unfinished_.begin_one();
    const FinishedPart finished = run_lane(lane);
    unfinished_.finish_one();
    return finished;
  }

  /// Looks at the offer of lane `turn`, and moves on if that has no item.
  bool help(FinishedPart finished, int& turn) {
    if (offers_[static_cast<size_t>(turn)].help(finished)) return true;
    if (++turn >= std::min(lanes_.load(std::memory_order_relaxed), kLanesInWord)) turn = 0;
    return false;
  }

  const std::atomic<int>& leader_core() const { return leader_core_; }

 private:
  static uint64_t bit_of(int lane) { return uint64_t{1} << (lane % kLanesInWord); }
  std::atomic<uint64_t>& word_of(int lane) { return open_[static_cast<size_t>(lane / kLanesInWord)]; }

  FinishedPart run_lane(int lane) {
    const int lanes = lanes_.load(std::memory_order_relaxed);
    // Each lane wakes the threads of two more, so that no one makes many system calls.
    for (int next = 2 * lane + 1; next < std::min(2 * lane + 3, lanes); ++next) {
      if (is_open(next)) wake_worker(next);
    }
    parts_.run(lane, lanes, lane < kLanesInWord ? &offers_[static_cast<size_t>(lane)] : nullptr, job_);
    return {job_, lane};
  }

  alignas(kCacheLine) std::atomic<bool> occupied_{false};
  alignas(kCacheLine) Parts parts_;
  std::atomic<int> lanes_{0};
  uint32_t job_ = 0;
  std::atomic<int> leader_core_{-1};
  std::array<std::atomic<uint64_t>, kMaxThreads / kLanesInWord> open_{};
  alignas(kCacheLine) Countdown unfinished_;
  std::array<Offer, kLanesInWord> offers_;
};

class Team {
 public:
  /// Its threads outlive every static object.
  static Team& instance() {
    static auto* const team = new Team;
    return *team;
  }

  void run(const Parts& parts, int lanes) {
    if (threads_ < lanes) grow(lanes);
    for (int number = 0; number < kMostCallers; ++number) {
      Board& board = boards_[static_cast<size_t>(number)];
      if (!board.occupy()) continue;
      for (int used = boards_used_; used <= number && !boards_used_.compare_exchange_weak(used, number + 1);) {
      }
      return board.lead(parts, lanes);
    }
    parts.run(0, 1);
  }

  void wake(int worker) { workers_[static_cast<size_t>(worker)].wake(); }

 private:
  struct alignas(kCacheLine) Worker : Sleeper {};

  void grow(int threads) {
    const std::scoped_lock lock(growing_);
    for (; threads_ < threads; ++threads_) {
      try {
        std::thread([this, worker = threads_.load()] { work(worker); }).detach();
      } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): others then take its lane
      }
    }
  }

  /// A worker prefers the lane of its own number, whose data its cache may still hold.
  [[noreturn]] void work(int worker) {
    // So long another worker gets to claim its own.
    constexpr int kLooksBeforeStealing = 16;
    bind_as_openmp_would(worker);
    Board* last = boards_.data();
    FinishedPart finished;
    bool has_scratch = false;
    int turn = 0;
    int looks_at_open_lanes = 0;
    const auto serve_a_lane = [&] {
      bool sees_open_lane = false;
      for (Board& board : used_boards()) {
        const int lane = board.is_open(worker) ? worker : board.open_lane();
        if (lane == 0 || (lane != worker && worker >= team_size())) continue;
        sees_open_lane = true;
        if ((lane != worker && looks_at_open_lanes < kLooksBeforeStealing) || !board.claim(lane)) continue;
        finished = board.serve(lane);
        last = &board;
        looks_at_open_lanes = 0;
        return has_scratch = true;
      }
      looks_at_open_lanes = sees_open_lane ? looks_at_open_lanes + 1 : 0;
      return false;
    };
    const auto is_wanted = [&] {
      return std::ranges::any_of(used_boards(), [&](Board& board) { return board.is_open(worker); });
    };
    for (Patience patience;;) {
      if (serve_a_lane() || (has_scratch && last->help(finished, turn))) {
        patience = {};
      } else if (!patience.rest(last->leader_core())) {
        workers_[static_cast<size_t>(worker)].sleep_unless(is_wanted);
        has_scratch = false;
        patience = {};
      }
    }
  }

  std::span<Board> used_boards() { return std::span(boards_).first(static_cast<size_t>(boards_used_.load())); }

  std::array<Board, kMostCallers> boards_;
  std::array<Worker, kMaxThreads> workers_;
  std::atomic<int> boards_used_{1};
  std::atomic<int> threads_{1};
  std::mutex growing_;
};

void wake_worker(int lane) { Team::instance().wake(lane); }

}  // namespace

void run_parts(int parts, void (*body)(const void* context, int part), const void* context) {
  const int lanes = role.within_part ? 1 : std::min(parts, team_size());
  if (lanes <= 1) Parts{parts, body, context}.run(0, 1);
  else Team::instance().run({parts, body, context}, lanes);
}

void run_items(int64_t count, void (*body)(const void* context, int64_t item, int part), const void* context) {
  const Role own = role;
  if (own.offer != nullptr && count > 1 && std::cmp_less(count, kMostItems))
    return own.offer->run(count, body, context, own.job, own.part);
  for (int64_t item = 0; item < count; ++item) body(context, item, own.part);
}

}  // namespace hetu

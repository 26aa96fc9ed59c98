// How the roles wait, and count the time that they have waited.
#pragma once

#include <chrono>
#include <condition_variable>
#include <string>

namespace hetu::ps {

/// Before a role says whom it waits for: while the job starts, and after that.
inline constexpr double kStartPatience = 2;
inline constexpr double kPatience = 10;

/// Writes a line to the standard error.
void notify_user(const std::string& text);

/// Whether `set_interrupt_check` was called on this thread.
bool is_interruptible();
void check_for_interrupt();

/// Sleeps until `ready()`. What ends such a wait if another process is lost is the heartbeats.
template <class Ready>
void sleep_until(std::unique_lock<std::mutex>& lock, std::condition_variable& changed, const Ready& ready) {
  if (!is_interruptible()) return changed.wait(lock, ready);
  while (!changed.wait_for(lock, std::chrono::milliseconds(200), ready)) {
    lock.unlock();
    check_for_interrupt();
    lock.lock();
  }
}

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// Cuts the timeout into beats. Deadlines count those, so that a job which was suspended as a whole loses nobody.
class Pulse {
 public:
  explicit Pulse(double timeout) : timeout(timeout) {}

  /// True once for each beat, however late.
  bool beats();
  double seconds_to_beat() const { return interval() - since_beat_.seconds(); }
  bool is_overdue(int64_t beats) const { return beats >= beats_in_timeout(); }

  double timeout;

 private:
  int64_t beats_in_timeout() const;
  double interval() const { return timeout / static_cast<double>(beats_in_timeout()); }

  Stopwatch since_beat_;
};

/// The timeout that two processes go by: the shorter, but any that a user chose rather than the default.
double agreed_timeout(double a, double b);

/// Says whom a role waits for, when that has lasted a while and again when it has changed.
class WaitNotice {
 public:
  /// `text` is empty while it waits for nobody.
  void update(const std::string& text, double patience);

 private:
  std::string text_;
  bool said_ = false;
  Stopwatch since_change_;
};

}  // namespace hetu::ps

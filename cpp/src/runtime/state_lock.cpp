#include "runtime/state_lock.h"

#include "hetu/core/error.h"

namespace hetu {
namespace {

thread_local const StateLock::Hold* innermost = nullptr;

}  // namespace

StateLock::Hold::Hold(StateLock& lock, Access access) : lock_(lock), access_(access), outer_(innermost) {
  // A signal handler runs within a run, but before its writes: it may save the state, though not change it.
  for (const Hold* hold = outer_; hold != nullptr; hold = hold->outer_) nested_ |= &hold->lock_ == &lock;
  require(!nested_ || access == Access::Read, ErrorKind::Value,
          "an executor's state cannot be changed from within one of its own runs");
  if (!nested_) {
    lock.check_after_fork();
    const std::scoped_lock turn(lock.turnstile_);
    access == Access::Read ? lock.mutex_.lock_shared() : lock.mutex_.lock();
  }
  innermost = this;
}

StateLock::Hold::~Hold() {
  innermost = outer_;
  if (!nested_) access_ == Access::Read ? lock_.mutex_.unlock_shared() : lock_.mutex_.unlock();
}

void StateLock::check_after_fork() {
  if (generation_ == fork_generation()) return;
  static std::mutex checking;
  const std::scoped_lock alone(checking);
  if (generation_ == fork_generation()) return;
  const std::unique_lock turn(turnstile_, std::try_to_lock);
  const std::unique_lock idle(mutex_, std::try_to_lock);
  require(turn && idle, ErrorKind::Value,
          "this process was forked while another thread was using the executor. Make a new executor here");
  generation_ = fork_generation();
}

}  // namespace hetu

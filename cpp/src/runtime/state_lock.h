#pragma once

#include <atomic>
#include <mutex>
#include <shared_mutex>

#include "core/parallel.h"

namespace hetu {

/// Guards the values of an executor's state: many readers, or one writer, who is not kept waiting by new readers.
/// Where waiting could never end, it throws instead.
class StateLock {
 public:
  enum class Access : uint8_t { Read, Write };

  class Hold {
   public:
    Hold(StateLock& lock, Access access);
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    ~Hold();

   private:
    StateLock& lock_;
    Access access_;
    const Hold* outer_;
    bool nested_ = false;
  };

 private:
  void check_after_fork();

  std::mutex turnstile_;
  std::shared_mutex mutex_;
  std::atomic<int> generation_ = fork_generation();
};

}  // namespace hetu

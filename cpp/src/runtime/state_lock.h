#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <shared_mutex>

#include "core/parallel.h"

namespace hetu {

/// Guards the values of an executor's state: many readers, or one writer, who is not kept waiting by new readers.
/// Where waiting could never end, it throws instead.
class StateLock {
 public:
  enum class Access : uint8_t {
    Read,
    Write,
    Exclusive,  ///< As `Write`, but the holder calls `note_change` itself if it changes a tensor.
  };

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

  /// Differs whenever the tensors may, so that what was derived from them can be kept meanwhile. There is none once
  /// a tensor's memory has been exposed.
  std::optional<uint64_t> version() const { return exposed_ ? std::nullopt : std::optional(version_); }
  void note_change() { ++version_; }
  void note_exposure() { exposed_ = true; }

 private:
  void check_after_fork();

  std::mutex turnstile_;
  std::shared_mutex mutex_;
  uint64_t version_ = 0;
  std::atomic<bool> exposed_ = false;
  std::atomic<int> generation_ = fork_generation();
};

}  // namespace hetu

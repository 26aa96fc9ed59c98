#pragma once

#include "cpu/simd/vector.h"

namespace hetu::simd::HETU_SIMD_LEVEL {

/// Fetches memory into the cache a little at a time, between the steps of other work. That serves loops whose accesses
/// leap in a way that the processor does not foresee.
class Lookahead {
 public:
  /// `count` things that begin `stride` bytes apart.
  struct Repeats {
    int64_t count;
    int64_t stride;
  };

  Lookahead() = default;

  /// For `rows` of `runs` of so many `bytes`, to be done after so many `turns`.
  Lookahead(const void* first, Repeats rows, Repeats runs, int64_t bytes, int64_t turns)
      : row_(static_cast<const char*>(first)),
        rows_(runs.count > 0 ? rows : Repeats{}),
        runs_(bytes == runs.stride ? Repeats{1, 0} : runs),
        bytes_(bytes == runs.stride ? bytes * runs.count : bytes),
        lines_(rows_.count * runs_.count * ((bytes_ + kLine - 1) / kLine) / turns + 1) {}

  void take_turn() {
    for (int64_t left = lines_; left > 0 && rows_.count > 0;) {
      const char* run = row_ + run_ * runs_.stride;
      const int64_t end = smaller(bytes_, done_ + left * kLine);
      for (; done_ < end; done_ += kLine, --left) __builtin_prefetch(run + done_, 0, 2);
      if (done_ < bytes_) return;
      done_ = 0;
      if (++run_ < runs_.count) continue;
      run_ = 0;
      row_ += rows_.stride;
      --rows_.count;
    }
  }

 private:
  static constexpr int64_t kLine = 64;

  const char* row_ = nullptr;
  Repeats rows_{};  // that are left
  Repeats runs_{};
  int64_t bytes_ = 0;
  int64_t lines_ = 0;  // of a turn
  int64_t run_ = 0;
  int64_t done_ = 0;
};

}  // namespace hetu::simd::HETU_SIMD_LEVEL

// What a profile collects from the runs.
#pragma once

#include <chrono>
#include <map>
#include <mutex>
#include <span>
#include <thread>

#include "hetu/runtime/profile.h"

namespace hetu {

struct Plan;

using Clock = std::chrono::steady_clock;

/// When a step began and ended. Both are zero if it did not run.
struct Interval {
  Clock::time_point begin;
  Clock::time_point end;
};

class Profile::Recorder {
 public:
  struct Call {
    size_t row;
    size_t lane;
    Interval interval;
  };

  /// The one that records now, if any.
  static std::shared_ptr<Recorder> active();

  /// One run of this thread, with an interval for each step.
  void add(const Plan& plan, std::span<const Interval> intervals);

  const Clock::time_point start = Clock::now();
  std::mutex mutex;
  std::vector<Row> rows;
  std::vector<std::string> lanes;
  std::vector<Call> calls;

 private:
  std::map<uint64_t, size_t> first_rows_;  // by plan
  std::map<std::pair<std::thread::id, std::string>, size_t> lane_numbers_;
};

/// A line of an explanation.
std::string describe_step(const Plan& plan, size_t position);

/// The lines of the steps that are fallbacks, with those in the bodies of loops.
std::vector<std::string> describe_fallbacks(const Plan& plan);

}  // namespace hetu

// Planning with no device, job or weights.
#pragma once

namespace hetu {

/// While one lasts, its thread makes plans that will never run. Every GPU can be named, states have types but no
/// values, kernels acquire nothing of their device, and the process is `rank` of `ranks` that it never talks to.
/// One of no ranks suspends another.
class DryRun {
 public:
  explicit DryRun(int ranks, int rank = 0);
  DryRun(const DryRun&) = delete;
  DryRun& operator=(const DryRun&) = delete;
  ~DryRun();

 private:
  int outer_ranks_;
  int outer_rank_;
};

/// The index under which a plugin registers what plans, in a dry run, for any GPU that is not there.
inline constexpr int kAbsentGpu = -1;

bool is_dry_run();

/// Zero outside a dry run.
int dry_run_ranks();
int dry_run_rank();

}  // namespace hetu

#include "core/dry_run.h"

#include <utility>

namespace hetu {
namespace {

thread_local int pretended_ranks = 0;
thread_local int pretended_rank = 0;

}  // namespace

DryRun::DryRun(int ranks, int rank)
    : outer_ranks_(std::exchange(pretended_ranks, ranks)), outer_rank_(std::exchange(pretended_rank, rank)) {}

DryRun::~DryRun() {
  pretended_ranks = outer_ranks_;
  pretended_rank = outer_rank_;
}

bool is_dry_run() { return pretended_ranks > 0; }
int dry_run_ranks() { return pretended_ranks; }
int dry_run_rank() { return pretended_rank; }

}  // namespace hetu

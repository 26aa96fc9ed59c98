#include "core/dry_run.h"

#include <utility>

namespace hetu {
namespace {

thread_local int pretended_ranks = 0;

}  // namespace

DryRun::DryRun(int ranks) : outer_ranks_(std::exchange(pretended_ranks, ranks)) {}
DryRun::~DryRun() { pretended_ranks = outer_ranks_; }

bool is_dry_run() { return pretended_ranks > 0; }
int dry_run_ranks() { return pretended_ranks; }

}  // namespace hetu

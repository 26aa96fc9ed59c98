#include <algorithm>
#include <atomic>
#include <functional>

#include "compile/pass_table.h"
#include "primitives/loops/loop.h"

namespace hetu {
namespace {

// Under a memory limit, each budget is a sixteenth below the one before, down to this share of the usual arena.
constexpr size_t kBudgetSteps = 16;
constexpr size_t kLeastBudgetShare = 40;

/// Compiling rewrites a body's graph, so it must happen once, however many budgets are tried for the plan around it.
void compile_loops(Schedule& schedule, CompileOptions options) {  // NOLINT(misc-no-recursion): as deep as loops nest
  options.results_on_host = false;
  options.memory_limit.reset();
  for (Task& task : schedule.tasks) {
    if (task.primitive != &kLoop) continue;
    read_state_in_body(*task.source);
    task.body = std::make_shared<Plan>(compile(*task.source->body, options));
  }
}

using Finish = std::function<Plan(Schedule ordered, bool hoists)>;

/// The budgets that are tried do not depend on the limit, so the limit that the error names is sure to do.
Plan fit_in_memory(Plan plan, size_t limit, const Schedule& schedule, bool recomputes, const Finish& finish) {
  const size_t usual = plan.arena_bytes();
  size_t least = usual;
  for (size_t budget = usual; least > limit; budget -= budget / kBudgetSteps + 1) {
    const bool tries = recomputes && budget > usual / kLeastBudgetShare;
    std::optional<Schedule> leaner = tries ? recompute(schedule, budget) : std::nullopt;
    require(
        leaner.has_value(), ErrorKind::Memory,
        "the run does not fit in a memory_limit of {} bytes. The smallest that would do is {}; without one it takes {}",
        limit, least, usual);
    plan = finish(std::move(*leaner), false);
    least = std::min(least, plan.arena_bytes());
  }
  return plan;
}

}  // namespace

size_t Plan::arena_bytes() const {  // NOLINT(misc-no-recursion): as deep as loops nest
  size_t bytes = 0;
  for (const Region& region : regions) {
    if (region.storage == Storage::Arena || region.storage == Storage::Derived) bytes += region.type.bytes();
  }
  for (const Step& step : steps) bytes += step.body ? step.body->arena_bytes() : 0;
  return bytes;
}

Plan compile(Graph& graph, const CompileOptions& options) {  // NOLINT(misc-no-recursion): as deep as loops nest
  size_t result_count = 0;
  for (Instruction* instruction : graph.order) {
    if (!instruction->is(kResult)) continue;
    ++result_count;
    if (options.results_on_host) instruction->origin.device = cpu();
  }

  Schedule schedule = run_graph_passes(graph, options);
  compile_loops(schedule, options);
  const auto finish = [&](Schedule ordered, bool hoists) {
    static std::atomic<uint64_t> next_serial{0};
    Plan plan{.serial = next_serial++, .result_count = result_count};
    run_schedule_passes(ordered, plan, options, hoists);
    plan.derivations = derivations_of(ordered, options);
    for (const Region& region : plan.regions) {
      if (region.storage == Storage::State && region.in_commit) plan.written.push_back(region.key);
    }
    std::ranges::sort(plan.written);
    return plan;
  };
  if (!options.memory_limit) return finish(std::move(schedule), true);
  return fit_in_memory(finish(schedule, true), *options.memory_limit, schedule,
                       options.wants("recompute") && options.wants("share_memory"), finish);
}

}  // namespace hetu

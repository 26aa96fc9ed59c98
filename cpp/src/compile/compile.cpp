#include <algorithm>
#include <atomic>
#include <functional>
#include <map>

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
Plan fit_in_memory(Plan plan, const CompileOptions& options, const Schedule& schedule, const Finish& finish) {
  const size_t limit = options.memory_limit.value_or(0);
  const auto bytes_of = options.limits_peak ? &Plan::peak_bytes : &Plan::arena_bytes;
  const size_t usual = (plan.*bytes_of)();
  if (usual <= limit) return plan;
  const size_t arena = plan.arena_bytes();
  std::vector<size_t> budgets;
  for (size_t budget = arena; budget > arena / kLeastBudgetShare; budget -= budget / kBudgetSteps + 1)
    budgets.push_back(budget);
  if (!options.wants("recompute") || !options.wants("share_memory")) budgets.clear();
  // Those far above the room that the arena has come last.
  const size_t room = limit - std::min(limit, usual - arena);
  std::ranges::stable_partition(budgets, [&](size_t budget) { return budget / 2 <= room; });
  size_t least = usual;
  size_t too_small = 0;
  for (const size_t budget : budgets) {
    std::optional<Schedule> leaner = budget > too_small ? recompute(schedule, budget) : std::nullopt;
    if (!leaner) {
      too_small = std::max(too_small, budget);
      continue;
    }
    plan = finish(std::move(*leaner), false);
    least = std::min(least, (plan.*bytes_of)());
    if (least <= limit) return plan;
  }
  throw MemoryLimitError(message("the run does not fit in a memory_limit of {} bytes. The smallest that would do is "
                                 "{}; without one it takes {}",
                                 limit, least, usual),
                         least);
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as loops nest
void find_states(const Plan& plan, std::map<StateKey, size_t>& sizes) {
  for (const Region& region : plan.regions) {
    if (region.storage == Storage::State && !has_dynamic_rows(region.type)) sizes[region.key] = region.type.bytes();
  }
  for (const Step& step : plan.steps) {
    if (step.body) find_states(*step.body, sizes);
  }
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

size_t Plan::peak_bytes() const {
  size_t bytes = arena_bytes();
  for (const Region& region : regions) {
    if ((region.storage == Storage::Feed && !region.type.csr) || region.storage == Storage::Result)
      bytes += region.type.bytes();
  }
  std::map<StateKey, size_t> states;
  find_states(*this, states);
  for (const auto& [key, size] : states) bytes += size;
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
  return fit_in_memory(finish(schedule, true), options, schedule, finish);
}

}  // namespace hetu

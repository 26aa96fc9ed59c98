#include <algorithm>
#include <atomic>
#include <functional>

#include "compile/communication_passes.h"
#include "compile/precision/precision.h"
#include "graph/operator.h"

namespace hetu {
namespace {

// Every optional pass, in the order in which they run.
constexpr auto kOptionalPasses = std::to_array<std::string_view>(
    {"simplify", "recognise_attention", "fuse_images", "fuse_rows", "split_products", "merge_products", "fold_products",
     "pack_weights", "fuse_elementwise", "recompute", "hoist_invariants", "batch_updates", "concatenate_in_place",
     "reuse_inputs", "share_memory"});

// Under a memory limit, each budget is a sixteenth below the one before, down to this share of the usual arena.
constexpr size_t kBudgetSteps = 16;
constexpr size_t kLeastBudgetShare = 40;

uint32_t bit_of(std::string_view pass) {
  const auto* found = std::ranges::find(kOptionalPasses, pass);
  if (found != kOptionalPasses.end()) return 1U << static_cast<unsigned>(found - kOptionalPasses.begin());
  std::string names;
  for (const std::string_view name : kOptionalPasses) names += message("{}{}", names.empty() ? "" : ", ", name);
  fail(ErrorKind::Value, "there is no optional pass \"{}\". They are {}", pass, names);
}

/// Compiling rewrites a body's graph, so it must happen once, however many budgets are tried for the plan around it.
void compile_loops(Schedule& schedule, CompileOptions options) {  // NOLINT(misc-no-recursion): as deep as loops nest
  options.results_on_host = false;
  options.memory_limit.reset();
  for (Task& task : schedule.tasks) {
    if (task.primitive == &kLoop) task.body = std::make_shared<Plan>(compile(*task.source->body, options));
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

uint32_t pass_set(const std::vector<std::string>& names) {
  uint32_t set = 0;
  for (const std::string& name : names) set |= bit_of(name);
  return set;
}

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

  const auto wanted = [&](std::string_view pass) {
    return options.optimize && (options.disabled_passes & bit_of(pass)) == 0;
  };
  const auto run = [&](std::string_view name, void (*pass)(Graph&)) {
    if (!wanted(name)) return;
    const size_t before = graph.capacity();
    pass(graph);
    if (graph.capacity() != before) remove_dead(graph);
  };
  remove_dead(graph);
  fuse_collectives(graph);
  if (wanted("simplify")) simplify(graph);
  remove_dead(graph);
  separate_effects(graph);
  insert_transfers(graph);
  remove_dead(graph);
  run("recognise_attention", recognise_attention);
  run("fuse_images", fuse_images);
  run("fuse_rows", fuse_rows);
  run("split_products", split_products);
  run("merge_products", merge_products);
  run("fold_products", fold_products);
  run("pack_weights", pack_weights);
  fuse_elementwise(graph, wanted("fuse_elementwise"));
  remove_dead(graph);
  if (options.amp) store_in_half(graph, *options.amp);

  Schedule schedule = assign_layouts(graph);
  hoist_feeds(schedule);
  order_commit(schedule);
  compile_loops(schedule, options);
  const auto finish = [&](Schedule ordered, bool hoists) {
    static std::atomic<uint64_t> next_serial{0};
    Plan plan{.serial = next_serial++, .result_count = result_count};
    if (hoists) hoist_invariants(ordered);
    if (wanted("batch_updates")) batch_updates(ordered);
    if (wanted("concatenate_in_place")) {
      concatenate_in_place(ordered);
      fill_buckets_in_place(ordered);
    }
    if (wanted("reuse_inputs")) reuse_inputs(ordered);
    prepare_steps(ordered, plan, options);
    assign_streams(ordered, plan);
    link_steps(ordered, plan);
    place_in_memory(ordered, plan, wanted("share_memory"));
    find_segments(plan);
    return plan;
  };
  if (!options.memory_limit) return finish(std::move(schedule), wanted("hoist_invariants"));
  return fit_in_memory(finish(schedule, wanted("hoist_invariants")), *options.memory_limit, schedule,
                       wanted("recompute") && wanted("share_memory"), finish);
}

}  // namespace hetu

#include "compile/pass_table.h"

#include <algorithm>
#include <cstdio>
#include <ranges>

#include "compile/communication_passes.h"
#include "compile/graph/fold_products.h"
#include "compile/precision/precision.h"
#include "compile/run_order.h"
#include "compile/verify.h"
#include "core/environment.h"
#include "graph/print.h"

namespace hetu {
namespace {

/// What the passes work on. The graph's passes come first, and the schedule is empty until `assign_layouts`.
struct Compilation {
  const CompileOptions& options;
  Graph* graph = nullptr;
  Schedule* schedule = nullptr;
  Plan* plan = nullptr;
};

enum class Need : uint8_t {
  Required,
  Optional,
  Reduced,  ///< Switched off, it still runs, and does only what it must.
};

struct Pass {
  std::string_view name;
  Need need = Need::Required;
  void (*run)(const Compilation&) = nullptr;
  std::optional<Rewrite::Stage> rewrites;  ///< Set if it stands for the back ends' own passes of that stage.
};

template <void (*Run)(Graph&)>
void on_graph(const Compilation& c) {
  Run(*c.graph);
}

template <void (*Run)(Schedule&)>
void on_schedule(const Compilation& c) {
  Run(*c.schedule);
}

void keep_wanted(const Compilation& c) {
  if (!c.options.writes_state) {
    for (Instruction* instruction : c.graph->order) instruction->targets.clear();
  }
  remove_dead(*c.graph);
}

void simplify_and_clean(const Compilation& c) {
  simplify(*c.graph);
  remove_dead(*c.graph);
}

void fill_in_place(const Compilation& c) {
  concatenate_in_place(*c.schedule);
  fill_buckets_in_place(*c.schedule);
}

/// It moves work forward, which would undo what `recompute` has saved.
void batch_unless_limited(const Compilation& c) {
  if (!c.options.memory_limit) batch_tables(*c.schedule, c.options.threads);
}

using enum Need;

constexpr auto kGraphPasses = std::to_array<Pass>({
    {"remove_dead", Required, keep_wanted},
    {"decompose", Required, on_graph<decompose>},
    {"fuse_collectives", Required, on_graph<fuse_collectives>},
    {"simplify", Optional, simplify_and_clean},
    {"separate_effects", Required, on_graph<separate_effects>},
    {"insert_transfers", Required, on_graph<insert_transfers>},
    {"recognise_attention", Optional, on_graph<recognise_attention>},
    {"fuse_row_updates", Optional, on_graph<fuse_row_updates>},
    {.rewrites = Rewrite::Stage::BeforeMatmulFusion},
    {"merge_products", Optional, on_graph<merge_products>},
    {"fold_products", Optional, [](const Compilation& c) { fold_products(*c.graph, c.options.amp); }},
    {.rewrites = Rewrite::Stage::AfterMatmulFusion},
    {"join_pieces", Optional, on_graph<join_pieces>},
    {"remake_cheap_values", Optional, on_graph<remake_cheap_values>},
    {"fuse_elementwise", Reduced,
     [](const Compilation& c) { fuse_elementwise(*c.graph, c.options.wants("fuse_elementwise")); }},
    {"store_in_half", Required,
     [](const Compilation& c) {
  if (c.options.amp) store_in_half(*c.graph, *c.options.amp);
}},
    {"fold_casts", Optional, on_graph<fold_casts>},
    {.rewrites = Rewrite::Stage::AfterCasts},
    {"fuse_reductions", Optional, on_graph<fuse_reductions>},
});

// `recompute` works between these and the next, in the search for a plan that fits a memory limit.
constexpr auto kOrderingPasses = std::to_array<Pass>({
    {"assign_layouts", Required, [](const Compilation& c) { *c.schedule = assign_layouts(*c.graph); }},
    {"hoist_feeds", Required, on_schedule<hoist_feeds>},
    {"order_commit", Required, on_schedule<order_commit>},
});

constexpr auto kSchedulePasses = std::to_array<Pass>({
    {"hoist_invariants", Optional, on_schedule<hoist_invariants>},
    {"batch_updates", Optional, on_schedule<batch_updates>},
    {"concatenate_in_place", Optional, fill_in_place},
    {"batch_tables", Optional, batch_unless_limited},
    {"choose_lanes", Required, on_schedule<choose_lanes>},
    {"reuse_inputs", Optional, on_schedule<reuse_inputs>},
    {"prepare_steps", Required, [](const Compilation& c) { prepare_steps(*c.schedule, *c.plan, c.options); }},
    {"assign_streams", Required, [](const Compilation& c) { assign_streams(*c.schedule, *c.plan); }},
    {"link_steps", Required, [](const Compilation& c) { link_steps(*c.schedule, *c.plan); }},
    {"share_memory", Reduced,
     [](const Compilation& c) { place_in_memory(*c.schedule, *c.plan, c.options.wants("share_memory")); }},
    {"find_segments", Required, [](const Compilation& c) { find_segments(*c.plan); }},
});

/// One back end may serve several devices, and several may share a rewrite.
std::vector<Rewrite> rewrites_of(Rewrite::Stage stage) {
  std::vector<Rewrite> rewrites;
  for (const Backend* backend : known_backends()) {
    for (const Rewrite& rewrite : backend->rewrites()) {
      if (rewrite.stage == stage && std::ranges::count(rewrites, rewrite.run, &Rewrite::run) == 0)
        rewrites.push_back(rewrite);
    }
  }
  return rewrites;
}

std::vector<std::string_view> pass_names(bool only_optional) {
  std::vector<std::string_view> names;
  const auto add = [&](std::span<const Pass> passes) {
    for (const Pass& pass : passes) {
      if (pass.rewrites) std::ranges::transform(rewrites_of(*pass.rewrites), std::back_inserter(names), &Rewrite::name);
      else if (pass.need != Required || !only_optional) names.push_back(pass.name);
    }
  };
  if (only_optional) names.emplace_back("narrow_slices");
  add(kGraphPasses);
  add(kOrderingPasses);
  if (only_optional) names.emplace_back("recompute");
  add(kSchedulePasses);
  return names;
}

void require_pass(std::string_view name, bool optional) {
  const std::vector<std::string_view> names = pass_names(optional);
  if (std::ranges::count(names, name) > 0) return;
  fail(ErrorKind::Value, "there is no {}pass \"{}\". They are {}", optional ? "optional " : "", name,
       comma_separated(names, std::identity()));
}

std::string to_text(const Schedule& schedule) {
  std::string text;
  const auto list = [&](const std::vector<View>& views) {
    for (const View& view : views)
      text += message(" {} at #{}+{} by {}", view.type, view.buffer, view.offset, view.strides);
  };
  for (const Task& task : schedule.tasks) {
    text += message("{} on {}, for %{}, reads", task.primitive->name, task.lane.device, task.source->index);
    list(task.inputs);
    text += " and writes";
    list(task.outputs);
    text += '\n';
  }
  return text;
}

/// What the environment asks to follow each pass.
class Inspection {
 public:
  Inspection() {
    const std::string_view verifies = environment_variable("HETU_VERIFY");
    require(verifies.empty() || verifies == "0" || verifies == "1", ErrorKind::Value,
            "HETU_VERIFY is \"{}\", but must be 0 or 1", verifies);
    verifies_ = verifies == "1";
    const std::string_view printed = environment_variable("HETU_PRINT_PASSES");
    if (printed == "all") printed_ = pass_names(false);
    for (const auto& name : std::views::split(printed == "all" ? "" : printed, ',')) {
      require_pass(printed_.emplace_back(name.begin(), name.end()), false);
    }
  }

  template <class Subject>
  void follow(std::string_view pass, const Subject& subject) const {
    if (std::ranges::count(printed_, pass) > 0)
      std::fputs(message("hetu: after {}\n{}\n", pass, to_text(subject)).c_str(), stderr);
    try {
      if (verifies_) verify(subject);
    } catch (const std::logic_error& error) {
      throw std::logic_error(message("a fault of Hetu's, after the pass {}: {}", pass, error.what()));
    }
  }

 private:
  bool verifies_ = false;
  std::vector<std::string_view> printed_;
};

void run_on_schedule(std::span<const Pass> passes, const Compilation& compilation) {
  const Inspection inspection;
  for (const Pass& pass : passes) {
    if (pass.need == Optional && !compilation.options.wants(pass.name)) continue;
    pass.run(compilation);
    inspection.follow(pass.name, *compilation.schedule);
  }
}

}  // namespace

bool CompileOptions::wants(std::string_view pass) const {
  return optimize && (!disabled_passes || std::ranges::count(*disabled_passes, pass) == 0);
}

PassSet pass_set(const std::vector<std::string>& names) {
  for (const std::string& name : names) require_pass(name, true);
  return names.empty() ? nullptr : std::make_shared<const std::vector<std::string>>(names);
}

Schedule run_graph_passes(Graph& graph, const CompileOptions& options) {
  const Inspection inspection;
  const auto run = [&](std::string_view name, Need need, const auto& pass) {
    if (need == Optional && !options.wants(name)) return;
    const size_t before = graph.capacity();
    pass();
    if (graph.capacity() != before) remove_dead(graph);
    inspection.follow(name, graph);
  };
  for (const Pass& pass : kGraphPasses) {
    if (!pass.rewrites) {
      run(pass.name, pass.need, [&] { pass.run({options, &graph}); });
      continue;
    }
    for (const Rewrite& rewrite : rewrites_of(*pass.rewrites)) run(rewrite.name, Optional, [&] { rewrite.run(graph); });
  }
  Schedule schedule;
  run_on_schedule(kOrderingPasses, {options, &graph, &schedule});
  return schedule;
}

void run_schedule_passes(Schedule& schedule, Plan& plan, const CompileOptions& options, bool hoists) {
  static_assert(kSchedulePasses[0].name == "hoist_invariants");
  run_on_schedule(std::span(kSchedulePasses).subspan(hoists ? 0 : 1), {options, nullptr, &schedule, &plan});
}

}  // namespace hetu

#include "runtime/plan_explanation.h"

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "compile/plan.h"
#include "core/dry_run.h"
#include "primitives/distributed/communication.h"
#include "primitives/loops/loop_form.h"
#include "runtime/cached_plan.h"
#include "runtime/launch_counts.h"
#include "runtime/recorder.h"

// NOLINTBEGIN(misc-no-recursion): as deep as loops nest
namespace hetu {
namespace {

using Cost = Explanation::Cost;

void add_cost(Cost& sum, const Cost& cost, size_t times = 1) {
  sum.bytes += times * cost.bytes;
  sum.cast_bytes += times * cost.cast_bytes;
  sum.flops += static_cast<double>(times) * cost.flops;
}

size_t passes_of(const Step& loop) { return static_cast<size_t>(LoopForm::of(loop.attributes).length.value_or(1)); }

std::span<const Step> steady_steps(const Plan& plan) { return std::span(plan.steps).subspan(plan.first_step); }

Cost cost_of(const Step& step) {
  Cost cost{.primitive = std::string(step.primitive->name)};
  if (step.body) {
    for (const Step& inner : steady_steps(*step.body)) add_cost(cost, cost_of(inner), passes_of(step));
    return cost;
  }
  cost.bytes = step.bytes;
  cost.flops = step.flops;
  if (!step.kernel) return cost;
  cost.kernel = step.kernel->implementation.name;
  cost.cast_bytes = step.kernel->implementation.traffic.casts;
  return cost;
}

size_t bytes_sent_in(const Plan& plan) {
  size_t bytes = 0;
  for (const Step& step : steady_steps(plan)) {
    if (step.body) bytes += passes_of(step) * bytes_sent_in(*step.body);
    if (step.kernel) bytes += step.kernel->implementation.traffic.sent;
  }
  return bytes;
}

/// By the links between the members of its group, or to its peer.
double seconds_of_transfer(const Step& step, const Cluster& cluster) {
  if (step.primitive == &kReceive) return 0;
  const Communicator group = Communicator::from_id(step.attributes.integer("group"));
  const std::vector<int>& ranks = group.world_ranks();
  const auto [first, last] = step.primitive == &kSend
                                 ? std::pair(ranks[static_cast<size_t>(group.rank())],
                                             ranks[static_cast<size_t>(step.attributes.integer("peer"))])
                                 : std::pair(std::ranges::min(ranks), std::ranges::max(ranks));
  const bool is_local = first / cluster.workers_per_host == last / cluster.workers_per_host;
  const auto bytes = static_cast<double>(step.kernel->implementation.traffic.sent);
  return cluster.latency + bytes / (is_local ? cluster.link_bandwidth : cluster.network_bandwidth);
}

std::vector<Cost> totals_of(std::span<const Cost> costs) {
  std::vector<Cost> totals;
  for (const Cost& cost : costs) {
    const auto found = std::ranges::find_if(
        totals, [&](const Cost& total) { return total.primitive == cost.primitive && total.kernel == cost.kernel; });
    Cost& total = found != totals.end() ? *found : totals.emplace_back(Cost{cost.primitive, cost.kernel, 0});
    ++total.steps;
    add_cost(total, cost);
  }
  std::ranges::stable_sort(totals, std::greater(), &Cost::bytes);
  return totals;
}

std::string headline_of(const Explanation& plan) {
  std::string text = message("{} steps, {} bytes of arena, {} FLOPs, {} bytes moved, {} at the peak", plan.steps.size(),
                             plan.arena_bytes, plan.flops, plan.bytes_moved, plan.peak_bytes);
  if (plan.bytes_sent > 0) text += message(", {} sent", plan.bytes_sent);
  if (plan.parallel) text += message(", about {} ms with {}", std::round(plan.seconds * 1e4) / 10, *plan.parallel);
  if (plan.launches > 0) text += message(", {} launch(es) and {} wait(s)", plan.launches, plan.waits);
  return plan.assumptions.empty() ? text : message("{}. It assumes {}", text, plan.assumptions);
}

}  // namespace

Explanation explanation_of(const Plan& plan) {
  const LaunchCounts counts = count_launches(plan);
  Explanation explanation{.fallbacks = describe_fallbacks(plan),
                          .arena_bytes = plan.arena_bytes(),
                          .peak_bytes = plan.peak_bytes(),
                          .bytes_sent = bytes_sent_in(plan),
                          .launches = counts.launches,
                          .waits = counts.waits,
                          .edges = plan.edges};
  for (size_t position = 0; position < plan.steps.size(); ++position) {
    explanation.steps.push_back(describe_step(plan, position));
    explanation.costs.push_back(cost_of(plan.steps[position]));
  }
  explanation.totals = totals_of(std::span(explanation.costs).subspan(plan.first_step));
  for (const Cost& total : explanation.totals) {
    explanation.bytes_moved += total.bytes;
    explanation.cast_bytes += total.cast_bytes;
    explanation.flops += total.flops;
  }
  if (is_dry_run() && std::ranges::any_of(plan.lanes, [](const Lane& lane) { return !lane.device.is_cpu(); }))
    explanation.assumptions = "an H100, whose libraries take each problem that Hetu offers them";
  return explanation;
}

double estimate_seconds(const CachedPlan& cached, const Cluster& cluster) {
  constexpr double kStepSeconds = 2e-6;
  const Plan& plan = cached.plan;
  const double count = cached.micro_batches.count;
  const double repeats = count / cached.micro_batches.unrolled;
  double passes = 0;  // through the micro-batches
  double rest = 0;
  double hidden = 0;  // transfers that nothing waits for at once
  for (size_t position = plan.first_step; position < plan.steps.size(); ++position) {
    const Step& step = plan.steps[position];
    const bool commits = position >= plan.first_commit;
    if (!is_collective(*step.primitive)) {
      const Cost cost = cost_of(step);
      const double seconds = kStepSeconds + std::max(cost.flops / cluster.flops,
                                                     static_cast<double>(cost.bytes) / cluster.memory_bandwidth);
      (commits ? rest : passes) += commits ? seconds : seconds * repeats;
      continue;
    }
    const bool is_repeated = step.attributes.has("per_micro_batch");
    const double seconds = seconds_of_transfer(step, cluster) * (is_repeated ? repeats : 1);
    const bool overlaps = cluster.overlaps && !commits && (is_repeated || count == 1) &&
                          (!is_among_all(*step.primitive) || step.attributes.integer("merging") != Merging::Never);
    double& exposed = is_repeated || count == 1 ? passes : rest;
    (overlaps ? hidden : exposed) += seconds;
  }
  const int stages = cached.parallel ? cached.parallel->pipeline : 1;
  return std::max(passes, hidden) * (cached.stages_overlap ? (count + stages - 1) / count : stages) + rest;
}

std::string Explanation::str() const {
  std::string text = headline_of(*this);
  for (const std::string& step : steps) text += "\n  " + step;
  return text;
}

std::string Explanation::summary() const {
  std::string text = headline_of(*this) + "\n steps    MB moved    of casts      GFLOPs  primitive";
  for (const Cost& total : totals) {
    std::array<char, 96> figures{};
    std::snprintf(figures.data(), figures.size(), "%6.0f %11.2f %11.2f %11.2f", static_cast<double>(total.steps),
                  static_cast<double>(total.bytes) / 1e6, static_cast<double>(total.cast_bytes) / 1e6,
                  total.flops / 1e9);
    text += message("\n{}  {}{}{}", figures.data(), total.primitive, total.kernel.empty() ? "" : " by ", total.kernel);
  }
  return text;
}

}  // namespace hetu
// NOLINTEND(misc-no-recursion)

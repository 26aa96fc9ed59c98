#include <algorithm>

#include "compile/passes.h"
#include "graph/operator.h"

namespace hetu {
namespace {

// Every optional pass, in the order in which they run.
constexpr std::array<std::string_view, 10> kOptionalPasses{
    "simplify",      "recognise_attention", "fuse_images",   "fuse_rows",    "merge_products",
    "fold_products", "fuse_elementwise",    "batch_updates", "reuse_inputs", "share_memory"};

uint32_t bit_of(std::string_view pass) {
  const auto* found = std::ranges::find(kOptionalPasses, pass);
  if (found != kOptionalPasses.end()) return 1U << static_cast<unsigned>(found - kOptionalPasses.begin());
  std::string names;
  for (const std::string_view name : kOptionalPasses) names += message("{}{}", names.empty() ? "" : ", ", name);
  fail(ErrorKind::Value, "there is no optional pass \"{}\". They are {}", pass, names);
}

std::unique_ptr<Kernel> prepare_kernel(const Task& task, const CompileOptions& options) {
  const Instruction& source = *task.source;
  try {
    return backend_for(task.lane.device)
        .prepare({*task.primitive, source.attributes, source.program.get(), task.inputs, task.outputs, options.threads,
                  options.tf32});
  } catch (const Error& error) {
    throw error.about(source.origin.node->str());
  }
}

void prepare_steps(Schedule& schedule, Plan& plan, const CompileOptions& options) {
  plan.steps.reserve(schedule.tasks.size());
  for (Task& task : schedule.tasks) {
    const NodeData* node = task.source->origin.node;
    const Device device = task.lane.device;
    Step step{.primitive = task.primitive, .node = node, .output = task.outputs[0].type};
    if (task.primitive == &kTransfer) step.bytes = step.output.bytes();
    else step.kernel = prepare_kernel(task, options);
    if (step.kernel && step.kernel->workspace_bytes > 0) {
      const Shape bytes{static_cast<int64_t>(step.kernel->workspace_bytes)};
      task.workspace = schedule.allocate({DType::UInt8, bytes}, {1}, device, node).buffer;
    }
    if (task.primitive->explain_fault != nullptr) {
      step.attributes = task.source->attributes;
      if (!device.is_cpu() && std::ranges::count(plan.faulting_devices, device) == 0) {
        plan.faulting_devices.push_back(device);
      }
    }
    if (task.primitive->flops != nullptr) step.flops = task.primitive->flops(*task.source);
    plan.flops += step.flops;
    plan.max_arguments = std::max(plan.max_arguments, task.inputs.size() + task.outputs.size());
    plan.steps.push_back(std::move(step));
  }
}

}  // namespace

uint32_t pass_set(const std::vector<std::string>& names) {
  uint32_t set = 0;
  for (const std::string& name : names) set |= bit_of(name);
  return set;
}

Plan compile(Graph& graph, const CompileOptions& options) {
  Plan plan;
  for (Instruction* instruction : graph.order) {
    if (!instruction->is(kResult)) continue;
    ++plan.result_count;
    if (options.results_on_host) instruction->origin.device = cpu();
  }

  const auto wanted = [&](std::string_view pass) {
    return options.optimize && (options.disabled_passes & bit_of(pass)) == 0;
  };
  const auto run = [&](std::string_view name, void (*pass)(Graph&)) {
    if (!wanted(name)) return;
    pass(graph);
    remove_dead(graph);
  };
  remove_dead(graph);
  run("simplify", simplify);
  insert_transfers(graph);
  remove_dead(graph);
  run("recognise_attention", recognise_attention);
  run("fuse_images", fuse_images);
  run("fuse_rows", fuse_rows);
  run("merge_products", merge_products);
  run("fold_products", fold_products);
  fuse_elementwise(graph, wanted("fuse_elementwise"));
  remove_dead(graph);

  Schedule schedule = assign_layouts(graph);
  hoist_feeds(schedule);
  order_commit(schedule);
  if (wanted("batch_updates")) batch_updates(schedule);
  if (wanted("reuse_inputs")) reuse_inputs(schedule);
  plan.first_commit = schedule.first_commit;
  prepare_steps(schedule, plan, options);
  assign_streams(schedule, plan);
  place_in_memory(schedule, plan, wanted("share_memory"));
  find_segments(plan);
  return plan;
}

}  // namespace hetu

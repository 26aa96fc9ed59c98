#include <algorithm>

#include "compile/passes.h"
#include "ops/primitives.h"

namespace hetu {
namespace {

double flops_of(const Task& task) {
  const auto elements = [](const View& view) { return static_cast<double>(view.elements()); };
  const auto convolution = [&](const View& y, const View& filter) {
    return 2 * elements(y) * static_cast<double>(filter.shape().slice(1).elements());
  };
  if (task.primitive == &kMatmul)
    return 2 * elements(task.outputs[0]) * static_cast<double>(task.inputs[0].shape().back());
  if (task.primitive == &kConv) return convolution(task.outputs[0], task.inputs[1]);
  if (task.primitive == &kConvDataGradient) return convolution(task.inputs[0], task.inputs[1]);
  if (task.primitive == &kConvFilterGradient) return convolution(task.inputs[1], task.outputs[0]);
  return 0;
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
    Step step{.name = task.primitive->name, .node = node, .output = task.outputs[0].type};
    if (task.primitive == &kTransfer) step.bytes = step.output.bytes();
    else step.kernel = prepare_kernel(task, options);
    if (step.kernel && step.kernel->workspace_bytes > 0) {
      const Shape bytes{static_cast<int64_t>(step.kernel->workspace_bytes)};
      task.workspace = schedule.allocate({DType::UInt8, bytes}, {1}, device, node).buffer;
    }
    if (task.primitive == &kCheckIds) {
      step.id_limit = task.source->attributes.integer("table_rows");
      if (!device.is_cpu() && std::ranges::count(plan.faulting_devices, device) == 0) {
        plan.faulting_devices.push_back(device);
      }
    }
    plan.flops += flops_of(task);
    plan.max_arguments = std::max(plan.max_arguments, task.inputs.size() + task.outputs.size());
    plan.steps.push_back(std::move(step));
  }
}

}  // namespace

Plan compile(Graph& graph, const CompileOptions& options) {
  Plan plan;
  for (Instruction* instruction : graph.order) {
    if (!instruction->is(kResult)) continue;
    ++plan.result_count;
    if (options.results_on_host) instruction->origin.device = cpu();
  }

  remove_dead(graph);
  if (options.optimize) simplify(graph);
  insert_transfers(graph);
  remove_dead(graph);
  if (options.optimize) fold_products(graph);
  remove_dead(graph);
  fuse_elementwise(graph, options.optimize);
  remove_dead(graph);

  Schedule schedule = assign_layouts(graph);
  hoist_feeds(schedule);
  order_commit(schedule);
  if (options.optimize) batch_updates(schedule);
  if (options.optimize) reuse_inputs(schedule);
  plan.first_commit = schedule.first_commit;
  prepare_steps(schedule, plan, options);
  assign_streams(schedule, plan);
  place_in_memory(schedule, plan, options.optimize);
  find_segments(plan);
  return plan;
}

}  // namespace hetu

#include <algorithm>

#include "backend/collective_kernels.h"
#include "backend/kernel_support.h"
#include "compile/passes.h"
#include "compile/schedule/side_by_side.h"
#include "compile/schedule/task_traffic.h"
#include "core/parallel.h"
#include "primitives/distributed/communication.h"
#include "primitives/tables/embedding.h"

namespace hetu {
namespace {

Prepared prepare_host_call(const Task& task) {
  const NodeData& node = *task.source->origin.node;
  const auto& function = static_cast<const HostFunction&>(*node.payload);
  const HostFunction::Call& call = task.primitive == &kHostCall ? function.forward : function.backward;
  std::vector<TensorType> types;
  for (const std::vector<View>* views : {&task.inputs, &task.outputs}) {
    for (const View& view : *views) types.push_back(view.type);
  }
  return make_kernel([&node, &call, types, inputs = task.inputs.size()](const Launch& launch) {
    std::vector<Tensor> tensors;
    tensors.reserve(types.size());
    for (size_t i = 0; i < types.size(); ++i) {
      tensors.push_back(Tensor::wrap(launch.arguments[i], types[i].shape, types[i].dtype));
    }
    try {
      call(std::span(tensors).first(inputs), std::span(tensors).subspan(inputs));
    } catch (const Error& error) {
      throw error.about(node.str());
    }
  });
}

Prepared prepare_kernel(const Task& task, const CompileOptions& options) {
  if (task.primitive->kind == PrimitiveKind::Control)
    return named("the program's own function", prepare_host_call(task));
  const Instruction& source = *task.source;
  try {
    const KernelSpec spec{*task.primitive, source.attributes, source.program.get(), task.inputs,
                          task.outputs,    options.threads,   options.tf32};
    if (is_collective(*task.primitive)) return prepare_communication(spec, source);
    return backend_for(task.lane.device).prepare(spec);
  } catch (const Error& error) {
    throw error.about(source.origin.node->str());
  }
}

Step step_for(const Task& task, const Schedule& schedule, const CompileOptions& options) {
  const Primitive& primitive = *task.primitive;
  Step step{.guard = task.guard,
            .primitive = &primitive,
            .node = task.source->origin.node,
            .output = task.outputs[0].type,
            .flops = primitive.flops != nullptr ? primitive.flops(*task.source) : 0};
  if (primitive.explain_fault != nullptr || primitive.communicates) step.attributes = task.source->attributes;
  if (&primitive == &kCheckedFused) step.program = task.source->program;
  if (&primitive == &kTransfer) {
    step.action = Step::Action::Transfer;
    step.bytes = step.output.bytes();
  } else if (&primitive == &kDecide) {
    step.action = Step::Action::Decide;
    step.opens = schedule.guards.of_decision(*task.source);
  } else if (&primitive == &kLoop) {
    step.action = Step::Action::Loop;
    step.body = task.body;
    step.attributes = task.source->attributes;
  } else {
    step.kernel = prepare_kernel(task, options);
    step.bytes = settle_traffic(task, schedule, step.kernel->implementation.traffic);
  }
  return step;
}

/// Notes the states that `task` writes. `first` is the place of its operands among those of its step.
void note_writes(const Task& task, size_t first, const Schedule& schedule, Step& step, Plan& plan) {
  const bool by_rows = (task.primitive == &kAssignRows || task.primitive == &kUpdateRows) && task.lane.device.is_cpu();
  for (const View& output : task.outputs) {
    const Region& region = schedule.region_of(output);
    if (region.storage != Storage::State) continue;
    if (!by_rows || output.type != region.type) plan.written_whole.push_back(region.key);
    else step.row_writes.push_back({region.key, first, static_cast<size_t>(task.inputs[0].elements())});
  }
}

Step joined_step(const Task& task, const Schedule& schedule, CompileOptions options, Plan& plan) {
  constexpr int64_t kElementsForThread = 16384;
  const int threads =
      parts_for(schedule.elements_outside_state(task), kElementsForThread, std::exchange(options.threads, 1));
  Step step{.primitive = task.primitive, .node = task.source->origin.node, .output = task.outputs[0].type};
  std::vector<Prepared> kernels;
  size_t first = 0;
  for (const Task& member : members_of(task)) {
    Step& own = step.members.emplace_back(step_for(member, schedule, options));
    note_writes(member, std::exchange(first, first + member.inputs.size()), schedule, step, plan);
    step.bytes += own.bytes;
    kernels.push_back(std::move(own.kernel));
  }
  step.kernel = side_by_side(task, std::move(kernels), std::min(threads, static_cast<int>(task.members.size())));
  step.kernel->implementation.traffic.operands = step.bytes;
  return step;
}

/// The host's calls do not wait for the checks of learned types, so any of them may have happened when one fails.
void mark_journaled(const Schedule& schedule, Plan& plan) {
  const auto checks = [](const Task& task) {
    return task.primitive == &kExpectMessage || task.primitive == &kExpectLengths;
  };
  auto checks_left = std::ranges::count_if(schedule.tasks, checks);
  if (checks_left == 0) return;
  for (size_t place = 0; place < plan.steps.size(); ++place) {
    const Task& task = schedule.tasks[place];
    const bool calls = task.primitive == &kHostCall || task.primitive == &kHostCallGradient || task.primitive == &kLoop;
    if (!calls && (!task.primitive->communicates || checks_left == 0)) continue;
    for (const View& output : task.outputs) plan.steps[place].journaled.push_back(output.type);
    checks_left -= checks(task) ? 1 : 0;
  }
}

}  // namespace

void prepare_steps(Schedule& schedule, Plan& plan, const CompileOptions& options) {
  plan.first_step = schedule.first_step;
  plan.first_commit = schedule.first_commit;
  plan.guard_count = schedule.guards.count();
  plan.steps.reserve(schedule.tasks.size());
  for (Task& task : schedule.tasks) {
    Step& step = plan.steps.emplace_back(task.members.empty() ? step_for(task, schedule, options)
                                                              : joined_step(task, schedule, options, plan));
    if (task.members.empty()) note_writes(task, 0, schedule, step, plan);
    const Device device = task.lane.device;
    if (step.kernel && step.kernel->workspace_bytes > 0) {
      const Shape bytes{static_cast<int64_t>(step.kernel->workspace_bytes)};
      task.workspace = schedule.allocate({DType::UInt8, bytes}, {1}, device, step.node).buffer;
    }
    // A collective brings the faults of other ranks.
    const bool faults = (step.primitive->explain_fault != nullptr || step.primitive->communicates) && !device.is_cpu();
    if (faults && std::ranges::count(plan.faulting_devices, device) == 0) plan.faulting_devices.push_back(device);
    plan.max_arguments = std::max(plan.max_arguments, task.inputs.size() + task.outputs.size());
  }
  mark_journaled(schedule, plan);
}

}  // namespace hetu

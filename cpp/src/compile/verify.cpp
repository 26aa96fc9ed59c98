#include "compile/verify.h"

#include <algorithm>

#include "graph/print.h"

namespace hetu {
namespace {

void expect(bool holds, std::string_view rule, const Instruction& instruction) {
  if (!holds) throw std::logic_error(message("{}: {}", rule, to_text(instruction)));
}

void verify_types(const Instruction& instruction) {
  const Values& inputs = instruction.inputs;
  const std::vector<TensorType>& types = instruction.types;
  if (instruction.primitive->kind == PrimitiveKind::Elementwise) {
    expect(std::ranges::all_of(inputs, [&](Value input) { return input.type() == types.at(0); }),
           "elementwise operands must have the type of their result", instruction);
  }
  if (instruction.primitive->kind == PrimitiveKind::View) {
    expect(inputs.at(0).dtype() == types.at(0).dtype, "a view must keep its dtype", instruction);
  }
  if (is_fused(*instruction.primitive)) {
    expect(std::ssize(inputs) == instruction.program->inputs && types.size() == instruction.program->outputs.size(),
           "a program must have its instruction's operands", instruction);
    expect(std::ranges::all_of(inputs, [&](Value input) { return input.shape() == types[0].shape; }),
           "a program's operands must have one shape", instruction);
    expect(instruction.is(kFused) || instruction.targets.empty(), "a checked program must not write state",
           instruction);
  }
}

/// The bytes from the start of its buffer that a view spans.
std::pair<int64_t, int64_t> span_of(const View& view) {
  int64_t lowest = view.offset;
  int64_t highest = view.offset;
  for (int axis = 0; axis < view.shape().rank(); ++axis) {
    (view.strides[axis] < 0 ? lowest : highest) += view.strides[axis] * (view.shape()[axis] - 1);
  }
  const auto size = static_cast<int64_t>(size_of(view.dtype()));
  return {lowest * size, (highest + 1) * size};
}

}  // namespace

void verify(const Graph& graph) {
  std::vector<bool> defined(graph.capacity());
  const auto exists = [&](Value value) {
    return value && &value.graph() == &graph && defined[value.producer->index] &&
           value.output < std::ssize(value.producer->types);
  };
  for (const Instruction* instruction : graph.order) {
    expect(!defined[instruction->index], "an instruction must stand once", *instruction);
    expect(std::ranges::all_of(instruction->inputs, exists), "an input must be made before it is read", *instruction);
    expect(instruction->targets.empty() || instruction->targets.size() == instruction->types.size(),
           "targets must match outputs", *instruction);
    for (const Value target : instruction->targets) {
      expect(!target || target.made_by(kState), "only state can be assigned", *instruction);
    }
    verify_types(*instruction);
    defined[instruction->index] = true;
  }
}

void verify(const Schedule& schedule) {
  std::vector<bool> written(schedule.buffers.size());
  for (size_t place = 0; place < schedule.tasks.size(); ++place) {
    const Task& task = schedule.tasks[place];
    const auto checked_storage = [&](const View& view) {
      const Region& region = schedule.region_of(view);
      const auto [begin, end] = span_of(view);
      expect(view.type.csr || (begin >= 0 && end <= static_cast<int64_t>(region.type.bytes())),
             "a view must lie within its buffer", *task.source);
      return region.storage;
    };
    for (const View& input : task.inputs) {
      if (input.elements() == 0) continue;
      const Storage storage = checked_storage(input);
      expect(storage != Storage::Arena || written[static_cast<size_t>(input.buffer)],
             "a buffer must be written before it is read", *task.source);
    }
    for (const View& output : task.outputs) {
      if (output.elements() == 0) continue;
      const Storage storage = checked_storage(output);
      expect(storage != Storage::Feed && storage != Storage::Constant, "feeds and constants must not be written",
             *task.source);
      expect(storage != Storage::State || place >= schedule.first_commit, "only the commit may write state",
             *task.source);
      written[static_cast<size_t>(output.buffer)] = true;
    }
  }
}

}  // namespace hetu

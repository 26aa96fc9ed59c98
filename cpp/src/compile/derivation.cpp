#include "compile/derivation.h"

#include <algorithm>
#include <bit>
#include <unordered_map>

#include "compile/passes.h"

namespace hetu {
namespace {

bool lie_alike(const View& a, const View& b) {
  return a.type == b.type && a.strides == b.strides && a.offset == b.offset;
}

// Programs alone would take 0.0 for -0.0.
bool compute_alike(const Program* a, const Program* b) {
  const auto bits = [](const Scalar& constant) { return std::bit_cast<uint64_t>(constant.number); };
  if (a == nullptr || b == nullptr) return a == b;
  return *a == *b && std::ranges::equal(a->constants, b->constants, {}, bits, bits);
}

}  // namespace

bool Derivation::Operand::operator==(const Operand& other) const {
  return source == other.source && key == other.key && constant == other.constant && step == other.step &&
         output == other.output && lie_alike(view, other.view);
}

bool Derivation::operator==(const Derivation& other) const {
  return primitive == other.primitive && device == other.device && threads == other.threads && tf32 == other.tf32 &&
         inputs == other.inputs && std::ranges::equal(outputs, other.outputs, lie_alike) &&
         attributes == other.attributes && compute_alike(program.get(), other.program.get());
}

size_t Derivation::hash() const {
  size_t hash = combine_hashes(attributes.hash(), static_cast<size_t>(outputs.front().elements()));
  for (const Operand& input : inputs) {
    hash = combine_hashes(combine_hashes(hash, static_cast<size_t>(input.key.node + input.view.offset)), input.step);
  }
  return hash;
}

std::vector<Derivation> derivations_of(const Schedule& schedule, const CompileOptions& options) {
  using Source = Derivation::Operand::Source;
  std::unordered_map<int, std::pair<size_t, size_t>> last_writes;  // by buffer: the step, and its output
  const auto operand = [&](const View& view) -> Derivation::Operand {
    const Buffer& buffer = schedule.buffers[static_cast<size_t>(view.buffer)];
    if (buffer.region.storage == Storage::State) return {view, Source::State, buffer.region.key};
    const auto write = last_writes.find(view.buffer);
    if (write == last_writes.end()) return {view, Source::Constant, {}, buffer.constant};
    return {.view = view, .step = write->second.first, .output = write->second.second};
  };
  std::vector<Derivation> derivations;
  derivations.reserve(schedule.first_step);
  for (const Task& task : std::span(schedule.tasks).first(schedule.first_step)) {
    Derivation derivation{.primitive = task.primitive,
                          .device = task.lane.device,
                          .threads = options.threads,
                          .tf32 = options.tf32,
                          .outputs = task.outputs};
    // A copy that a pass added is the same whatever it is for.
    if (task.primitive == task.source->primitive) {
      derivation.attributes = task.source->attributes;
      derivation.program = task.source->program;
    }
    std::ranges::transform(task.inputs, std::back_inserter(derivation.inputs), operand);
    for (const View& output : task.outputs) {
      if (output.type.bytes() < schedule.region_of(output).type.bytes()) derivation.inputs.push_back(operand(output));
    }
    for (size_t i = 0; i < task.outputs.size(); ++i) last_writes[task.outputs[i].buffer] = {derivations.size(), i};
    derivations.push_back(std::move(derivation));
  }
  return derivations;
}

}  // namespace hetu

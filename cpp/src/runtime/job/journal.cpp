#include "runtime/job/journal.h"

#include <algorithm>

namespace hetu {
namespace {

Tensor output_of(const Plan& plan, const Step& step, std::span<void* const> arguments, size_t output) {
  const size_t argument = arguments.size() - step.journaled.size() + output;
  const TensorType& type = step.journaled[output];
  return Tensor::wrap(arguments[argument], type.shape, type.dtype,
                      plan.regions[step.arguments[argument].region].device);
}

}  // namespace

void Journal::rewind() {
  for (Entry& entry : entries_) entry.passed = false;
}

bool Journal::recall(const Plan& plan, const Step& step, std::span<void* const> arguments) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return !entry.passed && entry.node == step.node && entry.primitive == step.primitive &&
           std::ranges::equal(entry.outputs, step.journaled, {}, &Tensor::type);
  });
  if (found == entries_.end()) return false;
  found->passed = true;
  for (size_t i = 0; i < found->outputs.size(); ++i) output_of(plan, step, arguments, i).copy_from(found->outputs[i]);
  return true;
}

void Journal::record(const Plan& plan, const Step& step, std::span<void* const> arguments) {
  Entry entry{step.node, step.primitive};
  for (size_t i = 0; i < step.journaled.size(); ++i) {
    const Tensor output = output_of(plan, step, arguments, i);
    entry.outputs.push_back(output.copy_to(output.device()));
  }
  const std::scoped_lock lock(mutex_);
  entries_.push_back(std::move(entry));
}

}  // namespace hetu

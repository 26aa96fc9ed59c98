// A loop binds its body's plan once. Each pass only moves the addresses of that plan's feeds and results.
#include <algorithm>

#include "primitives/loops/loop_form.h"
#include "runtime/run_context.h"

// NOLINTBEGIN(misc-no-recursion): a loop's body runs in a context of its own, as deep as loops nest
namespace hetu {
namespace {

Tensor tensor_at(void* address, const Region& region) {
  return Tensor::wrap(address, region.type.shape, region.type.dtype, region.device);
}

char* element_at(void* stack, const Region& region, int64_t position) {
  return static_cast<char*>(stack) + static_cast<size_t>(position) * region.type.bytes();
}

/// Whether kernels can use each element of a stack where it lies. See `Backend::input_layout`.
bool lies_aligned(const Region& region) { return region.device.is_cpu() || region.type.bytes() % 16 == 0; }

}  // namespace

void RunContext::run_loop(const Step& step, std::span<void* const> arguments) {
  if (!loop_context_) loop_context_ = std::make_unique<RunContext>();
  RunContext& inner = *loop_context_;
  const Plan& body = *step.body;
  const LoopForm form = LoopForm::of(step.attributes);
  const std::span<void* const> outputs = arguments.subspan(form.inputs);
  double fed_position = 0;
  std::vector<void*>& current = inner.feeds.addresses;
  current.assign(arguments.begin(), arguments.begin() + static_cast<int64_t>(form.inputs));
  current.push_back(&fed_position);
  inner.bind(body, *run_);
  // A carried value lies by turns in the loop's output and in the tensor that `bind` made for the result.
  const std::vector<Tensor>& spares = inner.results_;
  std::vector<Tensor> aligned_copies;

  const auto address_of = [&](const Region& region, int64_t position) -> void* {
    const auto slot = static_cast<size_t>(region.slot);
    if (region.storage == Storage::Feed) {
      if (!form.scans(slot)) return current[slot];
      char* element = element_at(arguments[slot], region, position);
      if (lies_aligned(region)) return element;
      return aligned_copies.emplace_back(tensor_at(element, region).copy_to(region.device)).data();
    }
    if (slot < form.carried) return current[slot] == outputs[slot] ? spares[slot].data() : outputs[slot];
    return form.length && lies_aligned(region) ? element_at(outputs[slot], region, position) : spares[slot].data();
  };
  const auto run_pass = [&](int64_t position) {
    fed_position = static_cast<double>(position);
    aligned_copies.clear();
    for (size_t i = 0; i < body.regions.size(); ++i) {
      const Region& region = body.regions[i];
      if (region.storage == Storage::Feed || region.storage == Storage::Result)
        inner.bases_[i] = static_cast<char*>(address_of(region, position));
    }
    inner.open_guards_.assign(inner.open_guards_.size(), false);
    if (run_->recorder) inner.bind_lanes(body);
    inner.run_steps(body);
    std::ranges::fill(inner.intervals_, Interval{});
    for (size_t i = 0; i < body.regions.size(); ++i) {
      const Region& region = body.regions[i];
      const auto slot = static_cast<size_t>(region.slot);
      if (region.storage != Storage::Result) continue;
      if (slot < form.carried) current[slot] = inner.bases_[i];
      else if (!lies_aligned(region))
        tensor_at(element_at(outputs[slot], region, position), region).copy_from(spares[slot]);
    }
  };
  if (form.length) {
    for (int64_t pass = 0; pass < *form.length; ++pass) run_pass(form.reverse ? *form.length - 1 - pass : pass);
  } else {
    for (int64_t pass = 0; pass == 0 || spares.back().values<bool>()[0]; ++pass) run_pass(pass);
  }

  for (const Region& region : body.regions) {
    const auto slot = static_cast<size_t>(region.slot);
    if (region.storage == Storage::Result && slot < form.carried && current[slot] != outputs[slot])
      tensor_at(outputs[slot], region).copy_from(tensor_at(current[slot], region));
  }
  inner.results_.clear();
}

}  // namespace hetu
// NOLINTEND(misc-no-recursion)

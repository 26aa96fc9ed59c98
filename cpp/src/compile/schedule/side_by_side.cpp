#include "compile/schedule/side_by_side.h"

#include <algorithm>
#include <atomic>
#include <mutex>

#include "core/parallel.h"

namespace hetu {
namespace {

/// As the only part of a job of its own, since it has scratch memory for one, and must offer no items to other threads.
void launch_alone(const Kernel& kernel, const Launch& launch) {
  const auto body = [&] { kernel.launch(launch); };
  run_parts(1, [](const void* context, int /*part*/) { (*static_cast<decltype(&body)>(context))(); }, &body);
}

class SideBySideKernel final : public Kernel {
 public:
  SideBySideKernel(const Task& joined, std::vector<Prepared> kernels, int threads) : threads_(threads) {
    size_t input = 0;
    size_t output = joined.inputs.size();
    for (size_t i = 0; i < kernels.size(); ++i) {
      const Task::Member& member = joined.members[i];
      share_ = std::max(share_, aligned(kernels[i]->workspace_bytes, kDeviceAlignment));
      members_.push_back({std::move(kernels[i]), input, member.inputs, output, member.outputs});
      input += member.inputs;
      output += member.outputs;
    }
    workspace_bytes = share_ * static_cast<size_t>(threads);
  }

  void launch(const Launch& launch) const override {
    std::atomic<size_t> next = 0;
    std::mutex mutex;
    parallel_parts(threads_, [&](int part) {
      for (size_t i = next++; i < members_.size(); i = next++) {
        const Member& member = members_[i];
        std::array<void*, Task::kMostMemberOperands> arguments{};
        auto* const outputs =
            std::ranges::copy(launch.arguments.subspan(member.first_input, member.inputs), arguments.data()).out;
        std::ranges::copy(launch.arguments.subspan(member.first_output, member.outputs), outputs);
        Fault fault;
        const Launch own{std::span(arguments).first(member.inputs + member.outputs),
                         static_cast<char*>(launch.workspace) + static_cast<size_t>(part) * share_, &fault,
                         launch.step | static_cast<int64_t>(i) << Fault::kMemberShift};
        launch_alone(*member.kernel, own);
        if (fault.step == Fault::kNone) continue;
        // The first member's counts, so that every run names the same.
        const std::scoped_lock lock(mutex);
        if (launch.fault->step == Fault::kNone || fault.step < launch.fault->step) *launch.fault = fault;
      }
    });
  }

 private:
  struct Member {
    Prepared kernel;
    size_t first_input;
    size_t inputs;
    size_t first_output;
    size_t outputs;
  };

  int threads_;
  size_t share_ = 0;  // of the workspace
  std::vector<Member> members_;
};

}  // namespace

std::vector<Task> members_of(const Task& joined) {
  std::vector<Task> tasks;
  std::span<const View> inputs = joined.inputs;
  std::span<const View> outputs = joined.outputs;
  for (const Task::Member& member : joined.members) {
    Task& task = tasks.emplace_back(Task{joined.primitive, member.source, joined.lane});
    std::ranges::copy(inputs.first(member.inputs), std::back_inserter(task.inputs));
    std::ranges::copy(outputs.first(member.outputs), std::back_inserter(task.outputs));
    inputs = inputs.subspan(member.inputs);
    outputs = outputs.subspan(member.outputs);
  }
  return tasks;
}

Prepared side_by_side(const Task& joined, std::vector<Prepared> kernels, int threads) {
  return std::make_unique<SideBySideKernel>(joined, std::move(kernels), threads);
}

}  // namespace hetu

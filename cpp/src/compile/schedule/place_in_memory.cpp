#include <algorithm>
#include <deque>
#include <map>
#include <utility>

#include "compile/passes.h"
#include "compile/schedule/arena_planner.h"
#include "core/dry_run.h"
#include "graph/operator.h"

namespace hetu {
namespace {

template <class Visit>
void for_each_buffer(const Task& task, const Visit& visit) {
  for (const View& input : task.inputs) visit(static_cast<size_t>(input.buffer));
  for (const View& output : task.outputs) visit(static_cast<size_t>(output.buffer));
  if (task.workspace >= 0) visit(static_cast<size_t>(task.workspace));
}

/// When a step of another lane may run, by the places of the steps of one compute lane.
class Overlap {
 public:
  Overlap(const Plan& plan, size_t home) : spans_(plan.steps.size(), {plan.first_step, plan.steps.size() - 1}) {
    std::vector<size_t> signalling(plan.event_lanes.size());
    std::vector<size_t> begins(plan.lanes.size(), plan.first_step);
    std::vector<std::deque<size_t>> unfinished(plan.lanes.size());
    for (size_t place = plan.first_step; place < plan.steps.size(); ++place) {
      const Step& step = plan.steps[place];
      if (step.signal != Step::kNoEvent) signalling[static_cast<size_t>(step.signal)] = place;
      for (const int wait : step.waits) {
        const size_t awaited = signalling[static_cast<size_t>(wait)];
        std::deque<size_t>& earlier = unfinished[plan.steps[awaited].lane];
        if (plan.steps[awaited].lane == home) begins[step.lane] = awaited + 1;
        for (; step.lane == home && !earlier.empty() && earlier.front() <= awaited; earlier.pop_front())
          spans_[earlier.front()].second = place;
      }
      // The calling thread's steps are over before any later one is queued.
      spans_[place].first = home == 0 ? place : begins[step.lane];
      unfinished[step.lane].push_back(place);
    }
  }

  std::pair<size_t, size_t> span_of(size_t place) const { return spans_[place]; }

 private:
  std::vector<std::pair<size_t, size_t>> spans_;
};

class MemoryPlacer {
 public:
  MemoryPlacer(const Schedule& schedule, Plan& plan)
      : schedule_(schedule), plan_(plan), lives_(schedule.buffers.size()) {}

  void run(bool share) {
    // A plan keeps its regions, which are large.
    plan_.regions.reserve(2 + static_cast<size_t>(std::ranges::count_if(schedule_.buffers, [](const Buffer& buffer) {
      return buffer.region.storage != Storage::Arena;
    })));
    std::vector<size_t> used;
    for (size_t place = 0; place < schedule_.tasks.size(); ++place) {
      for_each_buffer(schedule_.tasks[place], [&](size_t buffer) {
        if (!std::exchange(lives_[buffer].used, true)) used.push_back(buffer);
        extend_life(buffer, place);
      });
    }
    for (size_t buffer = 0; buffer < lives_.size(); ++buffer) {
      const Storage storage = schedule_.buffers[buffer].region.storage;
      Life& life = lives_[buffer];
      life.shares &= share && storage == Storage::Arena;
      if (storage == Storage::Result || (life.used && !life.shares)) place(buffer, 0);
    }
    std::erase_if(used, [&](size_t buffer) { return !lives_[buffer].shares; });
    take_and_give_back(std::move(used));
    for (DeviceMemory& memory : devices_) finish(memory);
    for (size_t place = 0; place < schedule_.tasks.size(); ++place) address(place);
  }

 private:
  struct Life {
    bool used = false;
    bool shares = true;
    size_t first_task = SIZE_MAX;
    size_t last_task = 0;
    Address address;
  };

  struct DeviceMemory {
    Device device;
    size_t arena_region = 0;  // the constants' region follows it
    ArenaPlanner arena;
    std::vector<ArenaBlock> blocks;
    std::vector<size_t> buffers;  // by block
    size_t largest = 0;
    std::vector<int64_t> constants;
  };

  DeviceMemory& memory_of(Device device) {
    const auto found = std::ranges::find(devices_, device, &DeviceMemory::device);
    if (found != devices_.end()) return *found;
    devices_.push_back({device, plan_.regions.size(), ArenaPlanner(alignment_on(device))});
    plan_.regions.push_back({.storage = Storage::Arena, .device = device});
    plan_.regions.push_back({.storage = Storage::Constant, .device = device});
    return devices_.back();
  }

  static size_t alignment_on(Device device) { return device.is_cpu() ? kAlignment : kDeviceAlignment; }

  void place(size_t index, size_t first_task) {
    const Buffer& buffer = schedule_.buffers[index];
    const Region& region = buffer.region;
    Life& life = lives_[index];
    if (region.storage == Storage::Arena) {
      DeviceMemory& memory = memory_of(region.device);
      if (region.type.bytes() >= memory.largest) {
        memory.largest = region.type.bytes();
        plan_.regions[memory.arena_region].node = region.node;
      }
      try {
        life.address = {memory.arena_region, static_cast<int64_t>(memory.arena.take(region.type.bytes()))};
      } catch (const Error& error) {
        throw error.about(region.node->str());
      }
      memory.blocks.push_back({aligned(region.type.bytes(), alignment_on(region.device)), first_task,
                               life.shares ? life.last_task : schedule_.tasks.size(),
                               static_cast<size_t>(life.address.offset)});
      memory.buffers.push_back(index);
    } else if (region.storage == Storage::Constant) {
      DeviceMemory& memory = memory_of(region.device);
      life.address = {memory.arena_region + 1, std::ssize(memory.constants) * int64_t{sizeof(int64_t)}};
      memory.constants.push_back(buffer.constant);
      if (!region.device.is_cpu())
        memory.constants.resize(aligned(memory.constants.size(), kDeviceAlignment / sizeof(int64_t)));
    } else {
      life.address = {plan_.regions.size(), 0};
      plan_.regions.push_back(region);
    }
  }

  // Lives are counted in the steps of the buffer's own compute lane. What a copy's stream touches shares with nothing.
  void extend_life(size_t buffer, size_t position) {
    const Lane& lane = schedule_.tasks[position].lane;
    const Lane own{schedule_.buffers[buffer].region.device};
    Life& life = lives_[buffer];
    std::pair span{position, position};
    if (lane != own) {
      const auto home = static_cast<size_t>(std::ranges::find(plan_.lanes, own) - plan_.lanes.begin());
      life.shares &= lane.role == LaneRole::Communication && position >= plan_.first_step;
      if (life.shares) span = overlaps_.try_emplace(home, plan_, home).first->second.span_of(position);
    }
    life.first_task = std::min(life.first_task, span.first);
    life.last_task = std::max(life.last_task, span.second);
  }

  void take_and_give_back(std::vector<size_t> starting) {
    if (!overlaps_.empty())
      std::ranges::stable_sort(starting, {}, [&](size_t buffer) { return lives_[buffer].first_task; });
    std::vector<size_t> ending = starting;
    std::ranges::sort(ending, {}, [&](size_t buffer) { return lives_[buffer].last_task; });
    auto next = ending.begin();
    for (const size_t buffer : starting) {
      for (; lives_[*next].last_task < lives_[buffer].first_task; ++next) {
        const Region& region = schedule_.buffers[*next].region;
        memory_of(region.device)
            .arena.give_back(static_cast<size_t>(lives_[*next].address.offset), region.type.bytes());
      }
      place(buffer, lives_[buffer].first_task);
    }
  }

  void address(size_t position) {
    const Task& task = schedule_.tasks[position];
    Step& step = plan_.steps[position];
    step.arguments.reserve(task.inputs.size() + task.outputs.size());
    for (const std::vector<View>* views : {&task.inputs, &task.outputs}) {
      for (const View& view : *views) {
        step.arguments.push_back(lives_[static_cast<size_t>(view.buffer)].address);
        step.arguments.back().offset += view.offset * static_cast<int64_t>(size_of(view.dtype()));
      }
    }
    if (task.workspace >= 0) step.workspace = lives_[static_cast<size_t>(task.workspace)].address;
  }

  void finish(DeviceMemory& memory) {
    const size_t size = tighten_arena(memory.blocks, memory.arena.size());
    for (size_t i = 0; i < memory.blocks.size(); ++i)
      lives_[memory.buffers[i]].address.offset = static_cast<int64_t>(memory.blocks[i].offset);
    plan_.regions[memory.arena_region].type = {DType::UInt8, {static_cast<int64_t>(size)}};
    plan_.regions[memory.arena_region + 1].tensor =
        Tensor::from(memory.constants, {std::ssize(memory.constants)}).to(is_dry_run() ? cpu() : memory.device);
  }

  const Schedule& schedule_;
  Plan& plan_;
  std::vector<Life> lives_;
  std::deque<DeviceMemory> devices_;
  std::map<size_t, Overlap> overlaps_;  // by compute lane
};

}  // namespace

void place_in_memory(const Schedule& schedule, Plan& plan, bool share) { MemoryPlacer(schedule, plan).run(share); }

}  // namespace hetu

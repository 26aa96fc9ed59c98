#include <algorithm>
#include <deque>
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

class MemoryPlacer {
 public:
  MemoryPlacer(const Schedule& schedule, Plan& plan)
      : schedule_(schedule), plan_(plan), lives_(schedule.buffers.size()) {}

  void run(bool share) {
    // A plan keeps its regions, which are large.
    plan_.regions.reserve(2 + static_cast<size_t>(std::ranges::count_if(schedule_.buffers, [](const Buffer& buffer) {
      return buffer.region.storage != Storage::Arena;
    })));
    for (size_t place = 0; place < schedule_.tasks.size(); ++place) {
      const Task& task = schedule_.tasks[place];
      for_each_buffer(task, [&](size_t buffer) {
        lives_[buffer].used = true;
        lives_[buffer].last_task = place;
        // Only one stream's order is known here, so what another stream touches keeps its memory to itself.
        lives_[buffer].shares &= share && task.lane == Lane{schedule_.buffers[buffer].region.device};
      });
    }
    for (size_t buffer = 0; buffer < lives_.size(); ++buffer) {
      const Storage storage = schedule_.buffers[buffer].region.storage;
      Life& life = lives_[buffer];
      life.shares &= storage == Storage::Arena;
      if (storage == Storage::Result || (life.used && !life.shares)) place(buffer, 0);
    }
    for (size_t place = 0; place < schedule_.tasks.size(); ++place) take_and_give_back(place);
    for (DeviceMemory& memory : devices_) finish(memory);
    for (size_t place = 0; place < schedule_.tasks.size(); ++place) address(place);
  }

 private:
  struct Life {
    bool used = false;
    bool shares = true;
    bool placed = false;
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
    life.placed = true;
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

  void take_and_give_back(size_t position) {
    const Task& task = schedule_.tasks[position];
    for_each_buffer(task, [&](size_t buffer) {
      if (!lives_[buffer].placed) place(buffer, position);
    });
    for_each_buffer(task, [&](size_t buffer) {
      Life& life = lives_[buffer];
      if (life.last_task != position || !std::exchange(life.shares, false)) return;
      const Region& region = schedule_.buffers[buffer].region;
      memory_of(region.device).arena.give_back(static_cast<size_t>(life.address.offset), region.type.bytes());
    });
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
};

}  // namespace

void place_in_memory(const Schedule& schedule, Plan& plan, bool share) { MemoryPlacer(schedule, plan).run(share); }

}  // namespace hetu

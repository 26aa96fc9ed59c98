#include <algorithm>
#include <map>
#include <numeric>

#include "compile/passes.h"

namespace hetu {
namespace {

constexpr size_t kFewestTables = 4;

bool is_for_one_table(const Task& task) {
  // Of copies, only those that bring ids into shape.
  return task.lane == Lane{cpu()} && task.guard == Guards::kNone && cpu_backend().batches(*task.primitive) &&
         (task.primitive != &kCopy || !is_floating(task.outputs[0].dtype())) &&
         task.inputs.size() + task.outputs.size() <= Task::kMostMemberOperands;
}

/// Tasks that need nothing of each other, in the place of the first.
using SideBySide = std::vector<Task>;

std::vector<SideBySide> gather_independent(std::span<Task> tasks, size_t buffers) {
  std::map<const Primitive*, size_t> counts;
  for (const Task& task : tasks) counts[task.primitive] += is_for_one_table(task) ? 1 : 0;

  std::vector<SideBySide> places;
  std::vector<size_t> ready(buffers);  // the first place that may read each
  std::map<const Primitive*, size_t> latest;
  for (Task& task : tasks) {
    size_t place = places.size();
    if (counts[task.primitive] >= kFewestTables && is_for_one_table(task)) {
      size_t& open = latest.try_emplace(task.primitive, place).first->second;
      const auto is_ready = [&](const View& input) { return ready[static_cast<size_t>(input.buffer)] <= open; };
      place = open = std::ranges::all_of(task.inputs, is_ready) ? open : place;
    }
    for (const View& output : task.outputs) {
      size_t& first = ready[static_cast<size_t>(output.buffer)];
      first = std::max(first, place + 1);
    }
    places.resize(std::max(places.size(), place + 1));
    places[place].push_back(std::move(task));
  }
  return places;
}

void append_joined(SideBySide tasks, int threads, Schedule& schedule) {
  const auto work_of = [&](const Task& task) { return schedule.elements_outside_state(task); };
  std::ranges::stable_sort(tasks, std::greater(), work_of);
  int64_t work = std::transform_reduce(tasks.begin(), tasks.end(), int64_t{0}, std::plus(), work_of);
  // One that would keep its thread busy after the others have finished is better off with all threads.
  auto first = tasks.begin();
  while (first != tasks.end() && (tasks.end() - first < 2 || work_of(*first) * threads > work)) {
    work -= work_of(*first);
    schedule.tasks.push_back(std::move(*first++));
  }
  if (first == tasks.end()) return;
  Task& joined = schedule.tasks.emplace_back(Task{first->primitive, first->source, first->lane});
  for (const Task& task : std::span(first, tasks.end())) {
    joined.members.push_back({task.source, task.inputs.size(), task.outputs.size()});
    joined.inputs.insert(joined.inputs.end(), task.inputs.begin(), task.inputs.end());
    joined.outputs.insert(joined.outputs.end(), task.outputs.begin(), task.outputs.end());
  }
}

}  // namespace

void batch_tables(Schedule& schedule, int threads) {
  if (std::cmp_less(std::ranges::count_if(schedule.tasks, is_for_one_table), kFewestTables)) return;
  std::vector<Task> tasks = std::exchange(schedule.tasks, {});
  const std::span<Task> prologue = std::span(tasks).first(schedule.first_step);
  const std::span<Task> commit = std::span(tasks).subspan(schedule.first_commit);
  const auto append = [&](std::span<Task> part) {
    for (SideBySide& place : gather_independent(part, schedule.buffers.size()))
      append_joined(std::move(place), threads, schedule);
  };
  std::ranges::move(prologue, std::back_inserter(schedule.tasks));
  append({prologue.end(), commit.begin()});
  schedule.first_commit = schedule.tasks.size();
  append(commit);
}

}  // namespace hetu

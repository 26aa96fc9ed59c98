// Walks through a schedule as if its memory were scarce. Where the live buffers exceed the budget it forgets one, and
// repeats the tasks that made it before its next use. The choice follows Kirisame et al., "Dynamic Tensor
// Rematerialization" (2021), but knows the future.
#include <algorithm>
#include <set>
#include <utility>

#include "compile/passes.h"

namespace hetu {
namespace {

constexpr int kNoTask = -1;
constexpr size_t kMostTasksPerTask = 5;

// A buffer below this share of the budget is not worth a look, which bounds the search.
constexpr size_t kLeastShare = 2000;

// What moving a byte costs, in FLOPs.
constexpr double kCostOfByte = 5;

class Recomputation {
 public:
  Recomputation(const Schedule& original, size_t budget)
      : original_(original), budget_(budget), buffers_(original.buffers.size()), groups_(original.tasks.size()) {
    for (const Task& task : original.tasks) {
      for (const View& output : task.outputs) ++entry(output).writers;
    }
    for (size_t place = 0; place < original.tasks.size(); ++place) {
      const Task& task = original.tasks[place];
      groups_[place].parent = place;
      for (const View& input : task.inputs) entry(input).uses.push_back(std::min(place, original.first_commit));
      const auto is_gathered = [&](const View& input) { return entry(input).gathered; };
      // Repeating what reads a gathered weight would keep that until the backward pass.
      const bool repeats = can_repeat(place) && std::ranges::none_of(task.inputs, is_gathered);
      for (const View& output : task.outputs) {
        entry(output).maker = repeats ? static_cast<int>(place) : kNoTask;
        entry(output).gathered = task.source->attributes.has("of_weights") ||
                                 (!task.inputs.empty() && std::ranges::all_of(task.inputs, is_gathered));
      }
    }
    for (size_t number = 0; number < buffers_.size(); ++number) {
      const Region& region = original.buffers[number].region;
      buffers_[number].current = static_cast<int>(number);
      buffers_[number].bytes = region.storage == Storage::Arena ? region.type.bytes() : 0;
    }
    result_.buffers = original.buffers;
    result_.guards = original.guards;
  }

  std::optional<Schedule> run() {
    for (now_ = 0; now_ < original_.first_commit; ++now_) {
      if (!emit_with_inputs(now_)) return std::nullopt;
    }
    // The commit changes the state that values are computed from, so it must find them all.
    const auto commit = std::span(original_.tasks).subspan(original_.first_commit);
    for (const Task& task : commit) {
      for (const View& input : task.inputs) {
        ++entry(input).pins;
        if (entry(input).forgotten && !emit_with_inputs(static_cast<size_t>(entry(input).maker))) return std::nullopt;
      }
    }
    result_.first_commit = result_.tasks.size();
    for (const Task& task : commit) result_.tasks.push_back(renamed(task));
    return std::move(result_);
  }

 private:
  struct Entry {
    size_t bytes = 0;
    int writers = 0;
    int maker = kNoTask;  // if it can be repeated
    std::vector<size_t> uses;
    int current = 0;  // the buffer that holds it now
    int pins = 0;
    bool gathered = false;  // a weight that other workers have sent, or a copy of one
    bool counted = false;
    bool forgotten = false;
  };

  /// Neighbouring tasks whose results are forgotten, and what they cost together. Groups never split again.
  struct Group {
    size_t parent = 0;
    double cost = 0;
    bool pending = false;
  };

  Entry& entry(const View& view) { return buffers_[static_cast<size_t>(view.buffer)]; }

  bool can_repeat(size_t place) {
    const Task& task = original_.tasks[place];
    const PrimitiveKind kind = task.primitive->kind;
    const auto is_own = [&](const View& view) {
      return original_.region_of(view).storage == Storage::Arena && entry(view).writers == 1;
    };
    return place < original_.first_commit && (kind == PrimitiveKind::Kernel || kind == PrimitiveKind::Partial) &&
           !task.primitive->effect && task.guard == Guards::kNone && std::ranges::all_of(task.outputs, is_own);
  }

  double cost_of(size_t place) const {
    const Task& task = original_.tasks[place];
    double cost = task.primitive->flops != nullptr ? task.primitive->flops(*task.source) : 0;
    for (const View& output : task.outputs) cost += 2 * kCostOfByte * static_cast<double>(output.type.bytes());
    return cost;
  }

  static std::optional<size_t> next_use(const Entry& buffer, size_t from) {
    const auto found = std::ranges::lower_bound(buffer.uses, from);
    return found == buffer.uses.end() ? std::nullopt : std::optional(*found);
  }

  size_t root_of(size_t place) {
    while (groups_[place].parent != place) place = groups_[place].parent = groups_[groups_[place].parent].parent;
    return place;
  }

  /// The groups of pending tasks that `buffer` is computed from, or that are computed from it.
  const std::vector<size_t>& groups_around(const Entry& buffer) {
    around_.clear();
    const auto note = [&](size_t place) {
      if (groups_[place].pending && std::ranges::count(around_, root_of(place)) == 0) around_.push_back(root_of(place));
    };
    for (const View& input : original_.tasks[static_cast<size_t>(buffer.maker)].inputs) {
      if (entry(input).forgotten) note(static_cast<size_t>(entry(input).maker));
    }
    for (const size_t reader : buffer.uses) {
      if (reader < now_) note(reader);
    }
    return around_;
  }

  void forget(size_t number, bool joins_groups) {
    Entry& buffer = buffers_[number];
    buffer.counted = false;
    live_bytes_ -= buffer.bytes;
    candidates_.erase(number);
    // What cannot be made again stays after all, should a repeated task read it.
    if (buffer.maker == kNoTask) return;
    buffer.forgotten = true;
    const auto maker = static_cast<size_t>(buffer.maker);
    if (!joins_groups) return;
    const size_t root = root_of(maker);
    for (const size_t other : groups_around(buffer)) {
      if (other == root) continue;
      groups_[other].parent = root;
      groups_[root].cost += groups_[other].cost;
    }
    if (!std::exchange(groups_[maker].pending, true)) groups_[root].cost += cost_of(maker);
  }

  void make_room() {
    while (live_bytes_ > budget_) {
      std::optional<size_t> best;
      double least = 0;
      for (const size_t number : candidates_) {
        const Entry& buffer = buffers_[number];
        const size_t use = next_use(buffer, now_).value_or(original_.tasks.size());
        if (buffer.pins > 0 || use == original_.first_commit) continue;
        double cost = cost_of(static_cast<size_t>(buffer.maker));
        for (const size_t group : groups_around(buffer)) cost += groups_[group].cost;
        const double score = cost / (static_cast<double>(buffer.bytes) * static_cast<double>(use - now_ + 1));
        if (!best || score < least) std::tie(best, least) = std::pair(number, score);
      }
      if (!best) return;
      forget(*best, true);
    }
  }

  Task renamed(Task task) {
    for (View& input : task.inputs) input.buffer = entry(input).current;
    return task;
  }

  void pin(const std::vector<View>& views, int change) {
    for (const View& view : views) entry(view).pins += change;
  }

  void emit(size_t place) {
    const Task& task = original_.tasks[place];
    Task& copy = result_.tasks.emplace_back(renamed(task));
    for (View& output : copy.outputs) {
      const auto number = static_cast<size_t>(output.buffer);
      Entry& buffer = buffers_[number];
      if (place != now_ || now_ == original_.first_commit) {
        buffer.current = output.buffer = static_cast<int>(result_.buffers.size());
        result_.buffers.push_back(original_.buffers[number]);
      }
      buffer.forgotten = false;
      if (!std::exchange(buffer.counted, true)) live_bytes_ += buffer.bytes;
      if (buffer.maker != kNoTask && buffer.bytes > budget_ / kLeastShare) candidates_.insert(number);
    }
    if (std::exchange(groups_[place].pending, false)) groups_[root_of(place)].cost -= cost_of(place);
    pin(task.outputs, 1);
    make_room();
    pin(task.outputs, -1);
  }

  bool emit_with_inputs(size_t wanted) {
    const size_t first_emitted = emitted_.size();
    std::vector<size_t> waiting{wanted};
    pin(original_.tasks[wanted].inputs, 1);
    while (!waiting.empty()) {
      const std::vector<View>& inputs = original_.tasks[waiting.back()].inputs;
      const auto missing = std::ranges::find_if(inputs, [&](const View& input) { return entry(input).forgotten; });
      if (missing != inputs.end()) {
        waiting.push_back(static_cast<size_t>(entry(*missing).maker));
        pin(original_.tasks[waiting.back()].inputs, 1);
        continue;
      }
      if (emitted_.size() > kMostTasksPerTask * original_.tasks.size()) return false;
      emit(waiting.back());
      pin(inputs, -1);
      emitted_.push_back(waiting.back());
      waiting.pop_back();
    }
    for (const size_t place : std::span(emitted_).subspan(first_emitted)) {
      for (const std::vector<View>* views : {&original_.tasks[place].inputs, &original_.tasks[place].outputs}) {
        for (const View& view : *views) {
          const bool dead = !next_use(entry(view), std::min(now_ + 1, original_.first_commit));
          if (entry(view).counted && dead) forget(static_cast<size_t>(view.buffer), false);
        }
      }
    }
    return true;
  }

  const Schedule& original_;
  size_t budget_;
  Schedule result_;
  std::vector<Entry> buffers_;
  std::vector<Group> groups_;  // by task
  std::set<size_t> candidates_;
  std::vector<size_t> emitted_;
  std::vector<size_t> around_;
  size_t live_bytes_ = 0;
  size_t now_ = 0;
};

}  // namespace

std::optional<Schedule> recompute(const Schedule& schedule, size_t budget) {
  return Recomputation(schedule, budget).run();
}

}  // namespace hetu

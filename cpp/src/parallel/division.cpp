#include "parallel/division.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace hetu {
namespace {

/// Where `position` of `of` falls in `extent`; -1 if within an element.
int64_t scaled(int64_t position, int64_t of, int64_t extent) {
  const int64_t common = std::gcd(of, extent);
  return position % (of / common) == 0 ? position / (of / common) * (extent / common) : -1;
}

}  // namespace

Division::Division(const Instruction& instruction, ProcessGroup team)
    : instruction_(instruction), team_(std::move(team)), labels_(instruction.primitive->sharding(instruction)) {}

void Division::follow_input(size_t input, const Sharding& sharding) {
  follow(labels_.inputs[input], instruction_.inputs[input].shape(), sharding);
}

void Division::follow_output(size_t output, const Sharding& sharding) {
  follow(labels_.outputs[output], instruction_.types[output].shape, sharding);
}

void Division::follow(const Shape& labels, const Shape& shape, const Sharding& sharding) {
  Cuts cuts = cuts_;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (labels[axis] == AxisLabels::kWhole || cuts.contains(labels[axis])) continue;
    std::vector<Cut> along;
    for (const int rank : team_) {
      const Shard* shard = sharding.of(rank);
      if (shard == nullptr) return;
      along.push_back({shard->begin[axis], shard->begin[axis] + shard->size[axis], shape[axis]});
    }
    if (along.front().end - along.front().begin < shape[axis]) cuts[labels[axis]] = std::move(along);
  }
  if (cuts.size() > cuts_.size() && cuts_between_elements(cuts) && covers_evenly(cuts)) cuts_ = std::move(cuts);
}

bool Division::cuts_between_elements(const Cuts& cuts) const {
  const auto fits = [&](const Shape& labels, const Shape& shape) {
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const auto along = cuts.find(labels[axis]);
      const auto inside = [&](const Cut& cut) { return scaled(cut.begin, cut.of, shape[axis]) < 0; };
      if (along != cuts.end() && std::ranges::any_of(along->second, inside)) return false;
    }
    return true;
  };
  bool all = true;
  for (size_t i = 0; i < labels_.inputs.size(); ++i) all &= fits(labels_.inputs[i], instruction_.inputs[i].shape());
  for (size_t i = 0; i < labels_.outputs.size(); ++i) all &= fits(labels_.outputs[i], instruction_.types[i].shape);
  return all;
}

// Each combination of cuts needs a worker, and all equally many, so that the copies of a sum can be paired.
bool Division::covers_evenly(const Cuts& cuts) const {
  size_t combinations = 1;
  std::vector<std::vector<Cut>> cells(team_.size());
  for (const auto& [label, along] : cuts) {
    const std::set<Cut> distinct(along.begin(), along.end());
    int64_t covered = 0;
    for (const Cut& cut : distinct) covered = cut.begin == covered ? cut.end : -1;
    if (covered != along.front().of) return false;
    combinations *= distinct.size();
    for (size_t place = 0; place < cells.size(); ++place) cells[place].push_back(along[place]);
  }
  std::map<std::vector<Cut>, size_t> workers;
  for (const std::vector<Cut>& cell : cells) ++workers[cell];
  return std::ranges::all_of(workers, [&](const auto& item) { return item.second * combinations == team_.size(); });
}

Sharding Division::sharding_of(const Shape& labels, const Shape& shape) const {
  Sharding sharding = Sharding::copies(team_, shape);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const auto along = cuts_.find(labels[axis]);
    for (size_t place = 0; along != cuts_.end() && place < team_.size(); ++place) {
      const Cut& cut = along->second[place];
      Shard& shard = sharding.shards[place];
      shard.begin[axis] = scaled(cut.begin, cut.of, shape[axis]);
      shard.size[axis] = scaled(cut.end, cut.of, shape[axis]) - shard.begin[axis];
    }
  }
  return sharding;
}

Sharding Division::input(size_t input) const {
  return sharding_of(labels_.inputs[input], instruction_.inputs[input].shape());
}

Sharding Division::output(size_t output) const {
  const Shape& labels = labels_.outputs[output];
  Sharding sharding = sharding_of(labels, instruction_.types[output].shape);
  std::map<std::vector<Cut>, int> terms;
  for (size_t place = 0; labels_.sums && place < team_.size(); ++place) {
    std::vector<Cut> summed;
    for (const auto& [label, along] : cuts_) {
      if (std::ranges::count(labels, label) == 0) summed.push_back(along[place]);
    }
    sharding.shards[place].term = terms.try_emplace(summed, static_cast<int>(terms.size())).first->second;
  }
  return sharding;
}

Division::Cut Division::cut(int rank, int64_t label) const {
  const auto along = cuts_.find(label);
  return along == cuts_.end() ? Cut{}
                              : along->second[static_cast<size_t>(std::ranges::find(team_, rank) - team_.begin())];
}

}  // namespace hetu

#include "parallel/sharding.h"

#include <algorithm>

namespace hetu {

void for_each_run(const Shard& shard, const Shape& whole, const std::function<void(int64_t, int64_t, int64_t)>& visit) {
  int outer = whole.rank();
  while (outer > 0 && shard.size[outer - 1] == whole[outer - 1]) --outer;
  const int64_t length = shard.size.slice(std::max(outer - 1, 0)).elements();
  const Shape strides = dense_strides(whole);
  for (int64_t first = 0; first < shard.size.elements(); first += length) {
    int64_t place = 0;
    int64_t rest = first;
    for (int axis = whole.rank(); axis-- > 0; rest /= shard.size[axis]) {
      place += (shard.begin[axis] + rest % shard.size[axis]) * strides[axis];
    }
    visit(place, first, length);
  }
}

Sharding Sharding::copies(const ProcessGroup& team, const Shape& shape) {
  return pieces(team, shape, Shape::filled(shape.rank(), 1));
}

Sharding Sharding::pieces(const ProcessGroup& team, const Shape& shape, const Shape& parts) {
  Sharding sharding;
  for (const int rank : team) {
    Shard shard{rank, shape, shape};
    int64_t piece = std::ssize(sharding.shards);
    for (int axis = shape.rank(); axis-- > 0; piece /= parts[axis]) {
      const int64_t index = piece % parts[axis];
      const int64_t length = shape[axis] / parts[axis];
      shard.begin[axis] = index * length;
      shard.size[axis] = index + 1 == parts[axis] ? shape[axis] - index * length : length;
    }
    sharding.shards.push_back(shard);
  }
  return sharding;
}

const Shard* Sharding::of(int rank) const {
  const auto found = std::ranges::find(shards, rank, &Shard::rank);
  return found == shards.end() ? nullptr : &*found;
}

int Sharding::copy_number(const Shard& shard) const {
  return static_cast<int>(std::count_if(shards.data(), of(shard.rank), [&](const Shard& other) {
    return other.term == shard.term && other.same_box(shard);
  }));
}

Sharding Sharding::collapsed_to(const Shape& shape) const {
  Sharding sharding = *this;
  for (Shard& shard : sharding.shards) {
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] != 1) continue;
      shard.begin[axis] = 0;
      shard.size[axis] = 1;
    }
  }
  return sharding;
}

ProcessGroup Sharding::team() const {
  ProcessGroup ranks;
  for (const Shard& shard : shards) ranks.push_back(shard.rank);
  return ranks;
}

bool Sharding::partial() const {
  return std::ranges::any_of(shards, [](const Shard& shard) { return shard.term != 0; });
}

}  // namespace hetu

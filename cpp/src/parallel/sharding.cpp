#include "parallel/sharding.h"

#include <algorithm>
#include <ranges>

namespace hetu {

bool Split::cuts_other_units(const Split& other) const {
  if (is_partial() || axis != other.axis) return true;
  return outer % (other.outer * other.units) == 0 || other.outer % (outer * units) == 0;
}

Sharding Sharding::pieces(const Mesh& mesh, const Shape& shape, const Shape& parts) {
  Sharding sharding{mesh};
  int stride = 1;
  for (int axis = parts.rank(); axis-- > 0; stride *= static_cast<int>(parts[axis])) {
    if (parts[axis] > 1)
      sharding = sharding.with(Split::of({stride, static_cast<int>(parts[axis])}, axis, 1, shape[axis]));
  }
  return sharding;
}

bool Sharding::has(const Split& split) const { return std::ranges::count(splits, split) > 0; }

bool Sharding::admits(const Split& split) const {
  return std::ranges::all_of(splits, [&](const Split& own) { return own.is_apart_from(split); });
}

const Split* Sharding::along(MeshAxis over) const {
  const auto found = std::ranges::find(splits, over, &Split::over);
  return found == splits.end() ? nullptr : &*found;
}

const Split* Sharding::in_time() const {
  const auto found = std::ranges::find_if(splits, &MeshAxis::is_time, &Split::over);
  return found == splits.end() ? nullptr : &*found;
}

Sharding Sharding::with(const Split& split) const {
  Sharding more = *this;
  more.splits.insert(std::ranges::upper_bound(more.splits, split), split);
  return more;
}

Sharding Sharding::without(const Split& split) const {
  Sharding fewer = *this;
  std::erase(fewer.splits, split);
  return fewer;
}

std::optional<Sharding> Sharding::nested(MeshAxis over, int axis, const Shape& whole) const {
  Split split = Split::of(over, axis, 1, over.size);
  for (const Split& own : splits) split.outer = own.axis == axis ? own.outer * own.units : split.outer;
  const bool fits = whole[axis] > 0 && whole[axis] % (split.outer * split.units) == 0 && admits(split);
  return fits ? std::optional(with(split)) : std::nullopt;
}

Sharding Sharding::collapsed_to(const Shape& shape) const {
  Sharding sharding = *this;
  std::erase_if(sharding.splits, [&](const Split& split) { return shape[split.axis] == 1; });
  return sharding;
}

Sharding Sharding::enclosing_boxes() const {
  Sharding boxes = *this;
  for (size_t i = 0; i < splits.size(); ++i) {
    const Split& split = splits[i];
    const Split* before = i > 0 && splits[i - 1].axis == split.axis ? &splits[i - 1] : nullptr;
    const bool adjoins =
        before != nullptr ? before->is_even() && split.outer == before->outer * before->units : split.outer == 1;
    if (split.is_partial() || adjoins) continue;
    std::erase_if(boxes.splits, [&](const Split& other) { return other.axis == split.axis; });
  }
  return boxes;
}

Sharding Sharding::in_boxes(const Shape& whole) const {
  Sharding boxes = enclosing_boxes();
  for (const Split& split : splits) {
    if (boxes.has(split)) continue;
    const bool is_first = std::ranges::count(boxes.splits, split.axis, &Split::axis) == 0;
    const bool is_box =
        std::ranges::all_of(boxes.splits, [&](const Split& x) { return x.axis != split.axis || x.is_even(); });
    if (is_first) boxes = boxes.with(Split::of(split.over, split.axis, 1, whole[split.axis]));
    else if (is_box) boxes = boxes.nested(split.over, split.axis, whole).value_or(boxes);
  }
  return boxes;
}

Shape Sharding::shape_at(int place, const Shape& whole) const {
  Shape shape = whole;
  for (const Split& split : splits) {
    if (!split.is_partial())
      shape[split.axis] = shape[split.axis] / split.units * split.unit_count(split.over.index_of(place));
  }
  return shape;
}

Box Sharding::box_at(int place, const Shape& whole) const {
  Box box{Shape::filled(whole.rank(), 0), shape_at(place, whole)};
  for (const Split& split : splits) {
    box.begin[split.axis] +=
        split.first_unit(split.over.index_of(place)) * (whole[split.axis] / split.outer / split.units);
  }
  return box;
}

Runs Sharding::runs_at(int place, const Shape& whole, int micro_batch) const {
  const int64_t elements = shape_at(place, whole).elements();
  Runs runs;
  Sharding inner;
  for (const Split& split : std::views::reverse(splits)) {
    if (split.is_partial()) break;
    const int index = split.over.is_time() ? micro_batch : split.over.index_of(place);
    const int64_t blocks = split.outer * split.units;
    const int64_t unit = whole.slice(split.axis).elements() / blocks;
    const int64_t own = split.unit_count(index);
    const int64_t period = own * (inner.shape_at(place, whole).slice(split.axis).elements() / blocks);
    runs.first += split.first_unit(index) * unit;
    if (period < elements) runs.gaps.at(runs.count++) = {period, (split.units - own) * unit};
    inner = inner.with(split);
  }
  return runs;
}

ProcessGroup Sharding::copies_of(int place) const {
  ProcessGroup ranks;
  for (int other = 0; other < mesh.size(); ++other) {
    const auto is_same = [&](const Split& split) { return split.over.index_of(other) == split.over.index_of(place); };
    if (std::ranges::all_of(splits, is_same)) ranks.push_back(mesh.rank_at(other));
  }
  return ranks;
}

}  // namespace hetu

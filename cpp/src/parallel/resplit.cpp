#include "parallel/resplit.h"

#include <algorithm>
#include <ranges>

#include "parallel/micro_batches.h"
#include "primitives/section.h"

namespace hetu {
namespace {

/// Each step changes one split. They are taken in the order that moves the fewest bytes.
class Resplitting {
 public:
  Resplitting(Held from, const std::vector<Split>& splits, const Shape& whole, int place, const Travel& travel)
      : held_(std::move(from)), to_{{}, splits}, whole_(whole), place_(place), travel_(travel) {}

  Held run() {
    slice_what_fits();
    reduce();
    const std::vector<Split> splits = held_.sharding.splits;
    for (const Split& split : std::views::reverse(splits)) {
      if (to_.has(split)) continue;
      const Split* next = to_.along(split.over);
      const bool trades =
          next != nullptr && split.is_even() && can_scatter(split, *next) && split.cuts_other_units(*next);
      trades ? trade(split, *next) : gather(split);
    }
    slice_what_fits();
    for (const Split& split : to_.splits) {
      if (!held_.sharding.has(split)) start_terms(split);
    }
    return held_;
  }

 private:
  Communicator group(const std::vector<MeshAxis>& axes) const {
    return Communicator::group(group_along(held_.sharding.mesh, place_, axes));
  }

  Shape shard_of(const Sharding& sharding) const { return sharding.shape_at(place_, whole_); }

  /// A shard as [what comes before the units of `split`, those that it has, what comes after].
  Shape around(const Split& split, const Sharding& sharding) const {
    const Shape shape = shard_of(sharding);
    int64_t outer = split.outer;
    for (const Split& other : sharding.splits) {
      if (other.axis == split.axis && other.outer < split.outer)
        outer = outer / other.units * other.unit_count(other.over.index_of(place_));
    }
    const int64_t units = sharding.has(split) ? split.unit_count(split.over.index_of(place_)) : split.units;
    return {shape.slice(0, split.axis).elements() * outer, units,
            shape[split.axis] / outer / units * shape.slice(split.axis + 1).elements()};
  }

  /// `make` gives the next shard, in any shape, from the present one.
  template <class Make>
  void become(Sharding next, const Make& make) {
    if (held_.local) held_.local = reshape(make(held_.local), shard_of(next));
    held_.sharding = std::move(next);
  }

  void slice_what_fits() {
    for (const Split& split : to_.splits) {
      if (split.is_partial() || !held_.sharding.admits(split)) continue;
      become(held_.sharding.with(split), [&](Value x) {
        const Shape lines = around(split, held_.sharding);
        if (split.over.is_time()) return this_micro_batch(reshape(x, lines));
        const int index = split.over.index_of(place_);
        const int64_t first = split.first_unit(index);
        const int64_t count = split.unit_count(index);
        if (lines[0] != x.shape().slice(0, split.axis).elements() || x.count() == 0)
          return slice_axis(reshape(x, lines), 1, first, count);
        // A view, whatever the layout.
        const int64_t unit = x.shape()[split.axis] / split.units;
        return slice_axis(x, split.axis, first * unit, count * unit);
      });
    }
  }

  bool can_scatter(const Split& present, const Split& next) const {
    return !present.over.is_time() && !next.is_partial() && next.is_even() &&
           held_.sharding.without(present).admits(next);
  }

  Value by_worker(Value x, const Split& split) const {
    return swap_axes(reshape(x, around(split, held_.sharding)), 0, 1);
  }

  void reduce() {
    if (!travel_.scatters_first) add_micro_batches();
    std::vector<MeshAxis> axes;
    for (const Split& split : std::vector(held_.sharding.splits)) {
      if (!split.is_partial() || split.over.is_time() || to_.has(split)) continue;
      if (split.axis == Split::kMaximum) {
        take_maximum(split);
        continue;
      }
      const Split* next = to_.along(split.over);
      if (next == nullptr || !can_scatter(split, *next)) {
        axes.push_back(split.over);
        continue;
      }
      become(held_.sharding.without(split).with(*next), [&](Value x) {
        const Communicator members = group({split.over});
        if (!travel_.summed_in) return reduce_scatter(by_worker(x, *next), members, ReduceOp::Sum, travel_.merging);
        return sum_in_half(kReduceScatter, by_worker(x, *next), members, *travel_.summed_in, travel_.merging);
      });
    }
    add_micro_batches();
    if (axes.empty()) return;
    Sharding reduced = held_.sharding;
    std::erase_if(reduced.splits, [&](const Split& split) { return std::ranges::count(axes, split.over) > 0; });
    become(reduced, [&](Value x) {
      if (!travel_.summed_in) return all_reduce(x, group(axes), ReduceOp::Sum, travel_.merging);
      return sum_in_half(kAllReduce, x, group(axes), *travel_.summed_in, travel_.merging);
    });
  }

  // Maxima are few, and NCCL's own would drop a NaN.
  void take_maximum(const Split& split) {
    become(held_.sharding.without(split), [&](Value x) {
      const Shape row{1, x.shape().elements()};
      return max_to(all_gather(reshape(x, row), group({split.over})), row);
    });
  }

  void add_micro_batches() {
    const Split* split = held_.sharding.in_time();
    if (split == nullptr || !split->is_partial() || to_.has(*split)) return;
    const bool maximum = split->axis == Split::kMaximum;
    become(held_.sharding.without(*split), [&](Value x) { return over_micro_batches(x, maximum); });
    ++held_.level;
  }

  /// From each worker's piece along `split` in turn, which are shards by `pieces`.
  Value joined(Value stacked, const Split& split, const Sharding& pieces) const {
    return swap_axes(reshape(stacked, Shape{split.over.size}.followed_by(around(split, pieces))), 0, 1);
  }

  void trade(const Split& present, const Split& next) {
    const Sharding both = held_.sharding.with(next);
    become(both.without(present),
           [&](Value x) { return joined(all_to_all(by_worker(x, next), group({present.over})), present, both); });
  }

  void gather(const Split& split) {
    held_.level += split.over.is_time() ? 1 : 0;
    become(held_.sharding.without(split), [&](Value x) {
      const Shape lines = around(split, held_.sharding);
      const int count = split.over.size;
      if (split.over.is_time()) return all_micro_batches(reshape(x, lines), count);
      // All bring as much as the last has.
      const Shape longest{lines[0], split.unit_count(count - 1), lines[2]};
      const Value own = reshape(embed(reshape(x, lines), Section(lines), longest), Shape{1}.followed_by(longest));
      const Value all = swap_axes(all_gather(own, group({split.over}), travel_.merging), 0, 1);
      if (split.is_even()) return all;
      const auto runs = [&](int64_t first, int64_t workers, int64_t units) {
        return reshape(slice_axis(slice_axis(all, 1, first, workers), 2, 0, units),
                       {lines[0], workers * units, lines[2]});
      };
      const int64_t shorter = split.short_runs();
      return concat({runs(0, shorter, split.unit_count(0)), runs(shorter, count - shorter, longest[1])}, 1);
    });
  }

  void start_terms(const Split& split) {
    become(held_.sharding.with(split), [&](Value x) {
      // Buckets are made by what depends on what, so that must be alike on all workers.
      return select(fill_like(x, split.over.index_of(place_) == 0 ? 1 : 0), x, fill_like(x, 0));
    });
  }

  Held held_;
  Sharding to_;
  const Shape& whole_;
  int place_;
  const Travel& travel_;
};

}  // namespace

Held resplit(Held from, const std::vector<Split>& splits, const Shape& whole, int place, const Travel& travel) {
  return from.sharding.splits == splits ? from : Resplitting(std::move(from), splits, whole, place, travel).run();
}

}  // namespace hetu

#include "cpu/kernels/indexing/row_groups.h"
#include "tables/dynamic_spec.h"

#include <algorithm>
#include <ranges>

namespace hetu::cpu_kernels {
namespace {

size_t argument_named(const Attributes& attributes, std::string_view name) {
  return attributes.has(name) ? static_cast<size_t>(attributes.integer(name)) : 0;
}

/// The first number from 0 for which `holds` fails, or `count`.
template <class Holds>
int64_t count_while(int64_t count, const Holds& holds) {
  const auto numbers = std::views::iota(int64_t{0}, count);
  return std::ranges::partition_point(numbers, holds) - numbers.begin();
}

}  // namespace

template <class T>
RowGroups<T>::RowGroups(const KernelSpec& spec, const View& rows, int64_t table_rows, bool writes_all,
                        WorkspaceLayout& layout)
    : routines_(simd::row_routines<T>()),
      count_(spec.inputs[0].elements()),
      table_rows_(table_rows),
      writes_all_(writes_all),
      extents_(rows.shape()),
      strides_(rows.strides),
      sources_(argument_named(spec.attributes, "sources")),
      weights_(argument_named(spec.attributes, "weights")),
      work_(count_ + (writes_all ? table_rows : 0)),
      parts_(parts_for_rows(work_, extents_[2], spec.threads)),
      items_(items_for_rows(work_, extents_[2], parts_)),
      radix_(count_, parts_, layout),
      ids_(layout.add<int64_t>(count_ + items_)),
      starts_(layout.add<int32_t>(count_ + items_)),
      offsets_(layout.add<int64_t>(count_)),
      factors_(layout.add<T>(weights_ == 0 ? 0 : count_)) {
  require(count_ <= INT32_MAX, ErrorKind::Shape, "cannot merge the rows of {} ids in one step: give fewer than 2^31",
          count_);
  if (extents_[2] == 1) strides_[2] = 1;
  if (extents_[1] == 1) strides_[1] = strides_[0];
}

template <class T>
RowGroups<T>::Sorted RowGroups<T>::sort(const Launch& launch) const {
  const auto* ids = launch.get<int64_t>(0);
  const int64_t* sources = sources_ == 0 ? nullptr : launch.get<int64_t>(sources_);
  const bool is_wide = table_rows_ > UINT32_MAX;
  // Sorting the sources along saves reading them in random order.
  const bool carries = !is_wide && weights_ == 0 && extents_[0] * extents_[1] <= INT32_MAX;
  const std::span<const int64_t> keys(ids, static_cast<size_t>(count_));
  // A dynamic table uses few of its rows, and their numbers then take fewer passes.
  const int64_t most = table_rows_ == kDynamicRows && count_ > 0 ? std::ranges::max(keys) : table_rows_ - 1;
  const auto entries = radix_.sort(launch, keys, {kNoRow, most}, 0, carries ? sources : nullptr);
  return {entries.data(), is_wide ? ids : nullptr, carries ? nullptr : sources};
}

template <class T>
int64_t RowGroups<T>::first_row_of(const Sorted& sorted, int64_t item) const {
  if (item == 0 || item == items_) return item == 0 ? 0 : table_rows_;
  const int64_t work = work_ / items_ * item + std::min(item, work_ % items_);
  if (!writes_all_) return work < count_ ? std::max<int64_t>(sorted.id(work), 0) : table_rows_;
  const int64_t entries = count_while(count_, [&](int64_t entry) { return entry + sorted.id(entry) < work; });
  return std::max(work - entries, entries > 0 ? sorted.id(entries - 1) + 1 : 0);
}

template <class T>
RowGroups<T>::Groups RowGroups<T>::groups_of(const Launch& launch, const Sorted& all, int64_t item) const {
  const Sorted sorted = all;
  const Range table_rows{first_row_of(sorted, item), first_row_of(sorted, item + 1)};
  const auto entries_below = [&](int64_t row) {
    return count_while(count_, [&](int64_t entry) { return sorted.id(entry) < row; });
  };
  const int64_t first = entries_below(table_rows.begin);
  const int64_t end = entries_below(table_rows.end);

  const T* weights = weights_ == 0 ? nullptr : launch.get<T>(weights_);
  int64_t* ids = ids_.in(launch) + first + item;
  int32_t* starts = starts_.in(launch) + first + item;
  int64_t* offsets = offsets_.in(launch) + first;
  T* factors = weights == nullptr ? nullptr : factors_.in(launch) + first;
  // Where the rows lie evenly, the outer axis needs no division.
  const int64_t inner = extents_[1];
  const int64_t stride = strides_[1];
  const int64_t gap = extents_[0] == 1 ? 0 : strides_[0] - inner * stride;

  // Where a group ends cannot be predicted, so each entry writes the start of the next.
  int64_t count = 0;
  int32_t terms = 0;
  for (int64_t entry = first, last = kNoRow; entry < end; ++entry) {
    const int64_t id = sorted.id(entry);
    ids[count] = id;
    starts[count] = terms;
    count += id != std::exchange(last, id) ? 1 : 0;
    const auto position = static_cast<int32_t>(RadixSort::position(sorted.entries[entry]));
    const int64_t row = sorted.sources == nullptr ? position : sorted.sources[position];
    offsets[terms] = row * stride + (gap == 0 ? 0 : row / inner * gap);
    if (weights != nullptr) factors[terms] = weights[position];
    terms += row == kNoRow ? 0 : 1;
  }
  starts[count] = terms;
  return {ids, count, {starts, offsets, 1, factors, terms}, {item == 0 ? 0 : first, end}, table_rows};
}

template <class T>
void RowGroups<T>::sum(T* out, const Launch& launch, const Groups& groups, simd::Span which) const {
  const T* rows = launch.get<T>(1);
  const int64_t width = extents_[2];
  const simd::RowLists<T>& lists = groups.lists;
  if (strides_[2] == 1) return routines_.sum_lists(out, lists, rows, width, which);
  for (int64_t list = which.begin; list < which.end; ++list, out += width) {
    for (int64_t i = 0; i < width; ++i) {
      double total = 0;
      for (int64_t entry = lists.starts[list]; entry < lists.starts[list + 1]; ++entry) {
        total += rows[lists.rows[entry] + i * strides_[2]] * (lists.weights == nullptr ? 1 : lists.weights[entry]);
      }
      out[i] = static_cast<T>(total);
    }
  }
}

template class RowGroups<float>;
template class RowGroups<double>;

}  // namespace hetu::cpu_kernels

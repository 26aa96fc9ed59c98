#include "runtime/servers/row_sums.h"

#include <algorithm>

#include "core/scaled_sum.h"

namespace hetu {

void RowSums::add(int64_t id, const void* row, double scale, int64_t count) {
  const size_t number = ids_.add(id);
  if (number == size()) {
    counts_.push_back(0);
    values_.resize(values_.size() + row_bytes_);
  }
  counts_[number] += count;
  write_scaled<true>(row_.dtype, values_.data() + number * row_bytes_, row, row_bytes_, scale);
}

void RowSums::add(const IdRows& terms, double scale) {
  const std::span<const int64_t> ids = terms.ids.values<int64_t>();
  for (size_t i = 0; i < ids.size(); ++i) {
    const void* term = static_cast<const std::byte*>(terms.rows.data()) + i * row_bytes_;
    if (terms.count(i) > 0) add(ids[i], term, scale, terms.count(i));
  }
}

void RowSums::clear() {
  ids_.clear();
  counts_.clear();
  values_.clear();
}

const void* RowSums::find(int64_t id) { return ids_.contains(id) ? row(ids_.add(id)) : nullptr; }

IdRows RowSums::copy() const {
  const Shape list{std::ssize(counts_)};
  const Tensor rows = Tensor::empty(list.followed_by(row_.shape), row_.dtype);
  std::copy_n(values_.data(), values_.size(), static_cast<std::byte*>(rows.data()));
  return {Tensor::from(ids_.ids(), list), rows, Tensor::from(counts_, list)};
}

}  // namespace hetu

#include "hetu/core/sparse.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <numeric>

#include "hetu/core/error.h"

namespace hetu {
namespace {

constexpr int64_t kMaxCsrSize = std::numeric_limits<int32_t>::max();

Tensor host_as(const Tensor& tensor, DType dtype) { return tensor.to(cpu()).to(dtype); }

void require_within(std::span<const int64_t> indices, int64_t extent, std::string_view what) {
  for (const int64_t index : indices) {
    require(index >= 0 && index < extent, ErrorKind::Index, "{} {} is out of range: there are {}", what, index, extent);
  }
}

/// The positions of `keys` in ascending order of key; equal keys keep their order.
std::vector<size_t> sorted_positions(std::span<const int64_t> keys) {
  std::vector<size_t> order(keys.size());
  std::iota(order.begin(), order.end(), size_t{0});
  std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) { return keys[a] < keys[b]; });
  return order;
}

struct Merged {
  std::vector<int64_t> keys;
  std::vector<double> rows;
};

/// Leaves out the key -1, which is padding.
Merged sum_repeats(std::span<const int64_t> keys, std::span<const double> rows, size_t width) {
  Merged merged;
  for (const size_t position : sorted_positions(keys)) {
    if (keys[position] == -1) continue;
    if (merged.keys.empty() || merged.keys.back() != keys[position]) {
      merged.keys.push_back(keys[position]);
      merged.rows.resize(merged.rows.size() + width);
    }
    const size_t last = merged.rows.size() - width;
    for (size_t i = 0; i < width; ++i) merged.rows[last + i] += rows[position * width + i];
  }
  return merged;
}

}  // namespace

CsrMatrix CsrMatrix::from_coordinates(const Tensor& values, const Tensor& row_indices, const Tensor& column_indices,
                                      int64_t rows, int64_t columns) {
  require(
      values.shape().rank() == 1 && row_indices.shape() == values.shape() && column_indices.shape() == values.shape(),
      ErrorKind::Shape, "values {}, rows {} and columns {} must be vectors of one length", values.type(),
      row_indices.type(), column_indices.type());
  require(std::min(rows, columns) >= 0 && std::max({rows, columns, values.elements()}) < kMaxCsrSize, ErrorKind::Shape,
          "a sparse matrix has 0 to {} rows, columns and entries, not {}, {} and {}", kMaxCsrSize - 1, rows, columns,
          values.elements());
  const Tensor row_ids = host_as(row_indices, DType::Int64);
  const Tensor column_ids = host_as(column_indices, DType::Int64);
  const std::span<int64_t> row_of = row_ids.values<int64_t>();
  const std::span<int64_t> column_of = column_ids.values<int64_t>();
  require_within(row_of, rows, "row");
  require_within(column_of, columns, "column");

  std::vector<int64_t> places(row_of.size());
  for (size_t i = 0; i < places.size(); ++i) places[i] = row_of[i] * columns + column_of[i];
  const Merged merged = sum_repeats(places, host_as(values, DType::Float64).values<double>(), 1);

  std::vector<int32_t> starts(static_cast<size_t>(rows) + 1);
  std::vector<int32_t> indices;
  for (const int64_t place : merged.keys) {
    ++starts[static_cast<size_t>(place / columns) + 1];
    indices.push_back(static_cast<int32_t>(place % columns));
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  const Shape entries{static_cast<int64_t>(indices.size())};
  const DType dtype = values.dtype() == DType::Float64 ? DType::Float64 : DType::Float32;
  return {rows, columns, Tensor::from(starts, {rows + 1}), Tensor::from(indices, entries),
          Tensor::from(merged.rows, entries).to(dtype)};
}

CsrMatrix CsrMatrix::to(Device device) const {
  return {rows, columns, row_starts.to(device), column_indices.to(device), values.to(device)};
}

int64_t CsrMatrix::validate() const {
  require(rows >= 0 && columns >= 0 && columns <= kMaxCsrSize && row_starts.defined() && values.defined() &&
              row_starts.type() == TensorType{DType::Int32, {rows + 1}} && values.shape().rank() == 1 &&
              column_indices.type() == TensorType{DType::Int32, values.shape()} &&
              (values.dtype() == DType::Float32 || values.dtype() == DType::Float64),
          ErrorKind::Shape,
          "a sparse matrix of {} rows needs i32[{}] row starts, and i32 columns for its f32 or f64 values; "
          "got {}, {} and {}",
          rows, rows + 1, row_starts.type(), column_indices.type(), values.type());
  const Tensor host_starts = row_starts.to(cpu());
  const Tensor host_indices = column_indices.to(cpu());
  const std::span<int32_t> starts = host_starts.values<int32_t>();
  require(starts.front() == 0 && std::is_sorted(starts.begin(), starts.end()) && starts.back() <= values.elements(),
          ErrorKind::Value, "a sparse matrix's row starts must rise from 0 to at most its {} values",
          values.elements());

  // As unsigned numbers, negative columns are too large; this runs at every step and must vectorise.
  const int32_t* indices = host_indices.values<int32_t>().data();
  const auto limit = static_cast<uint32_t>(columns);
  const int64_t count = starts.back();
  uint32_t outside = 0;
#pragma omp simd reduction(| : outside)
  for (int64_t i = 0; i < count; ++i) outside |= static_cast<uint32_t>(static_cast<uint32_t>(indices[i]) >= limit);
  if (outside != 0) require_within(host_indices.rows(0, count).to(DType::Int64).values<int64_t>(), columns, "column");
  return count;
}

IndexedSlices IndexedSlices::deduplicated() const {
  const int id_axes = indices.shape().rank();
  require(indices.defined() && values.defined() && values.shape().rank() >= id_axes &&
              values.shape().slice(0, id_axes) == indices.shape(),
          ErrorKind::Shape, "the values {} must hold one row for each of the indices {}", values.type(),
          indices.type());
  const Shape row = values.shape().slice(id_axes);
  const Merged merged =
      sum_repeats(host_as(indices, DType::Int64).values<int64_t>(), host_as(values, DType::Float64).values<double>(),
                  static_cast<size_t>(row.elements()));
  const Shape count{static_cast<int64_t>(merged.keys.size())};
  return {Tensor::from(merged.keys, count).to(indices.dtype()).to(indices.device()),
          Tensor::from(merged.rows, count.followed_by(row)).to(values.dtype()).to(values.device()), dense_shape};
}

Tensor IndexedSlices::to_dense() const {
  const IndexedSlices merged = deduplicated();
  const Tensor ids = host_as(merged.indices, DType::Int64);
  const Tensor rows = merged.values.to(cpu());
  require(!dense_shape.empty() && rows.shape().slice(1) == dense_shape.slice(1), ErrorKind::Shape,
          "the values {} are no rows of a tensor of shape {}", values.type(), dense_shape);
  require_within(ids.values<int64_t>(), dense_shape[0], "row");
  Tensor dense = Tensor::full(dense_shape, 0, values.dtype());
  int64_t position = 0;
  for (const int64_t id : ids.values<int64_t>()) dense.rows(id, 1).copy_from(rows.rows(position++, 1));
  return dense;
}

}  // namespace hetu

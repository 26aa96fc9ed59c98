#include <algorithm>

#include "cpu/kernels/matmul/matmul.h"

namespace hetu::cpu_kernels {
namespace {

// Costs count multiplications, or the time of as many.
constexpr int64_t kProductGrain = 131072;  // makes it worth waking one more thread

// A packed operand may hold its terms in pairs, and a cache line should serve one thread.
constexpr int64_t kInnerStep = 32;

MergedAxes batch_axes(const KernelSpec& spec) {
  std::vector<Shape> strides;
  for (const View& input : spec.inputs) strides.push_back(input.strides);
  const Shape& shape = spec.outputs[0].shape();
  return {shape, axes_in_order(shape.rank() - 2), strides};
}

}  // namespace

ProductShares::ProductShares(const KernelSpec& spec, int64_t tile_columns, bool packed)
    : a_form(matrix_form(spec.inputs[0]).value_or(MatrixForm{})),
      b_form(matrix_form(spec.inputs[1]).value_or(MatrixForm{})),
      batch_(batch_axes(spec)),
      count_(batch_.extents.elements()),
      tile_columns_(tile_columns) {
  const Shape& shape = spec.outputs[0].shape();
  const int rows = shape.rank() - 2;
  size = {shape[rows], shape.back(), spec.inputs[0].shape().back()};
  for (const View& input : spec.inputs) strides_.push_back({input.strides[rows], input.strides.back()});
  split_ = choose_split(spec.threads, packed);
}

/// What the largest part takes: its arithmetic, fetching and packing its operands, and adding up partial results.
double ProductShares::cost_of(const Split& split, bool packed) const {
  const auto largest = [](int64_t count, int parts, int64_t step = 1) {
    return static_cast<double>(share_of(count, 0, parts, step).size());
  };
  const double rows = largest(size.rows, split.rows);
  const double columns = largest(size.columns, split.columns, tile_columns_);
  const double inner = largest(size.inner, split.inner, kInnerStep);
  // A thread has often just written its rows of `a`, and is the next to read its rows of the result.
  const double row_cost = split.columns > 1 ? 5 : 2;
  const double a_cost = a_form.transposed ? 6 : row_cost;
  const double packing_cost = b_form.transposed ? 9 : 6;
  const double b_cost = packed ? 2 : packing_cost;
  double cost = rows * columns * (inner + (split.columns > 1 ? 8 : 4)) + (rows * a_cost + columns * b_cost) * inner;
  if (split.inner > 1) cost += std::min<double>(rows * columns * 16, kProductGrain) + rows * columns * 8;
  // A matrix that a vector multiplies is best cut into contiguous parts, which can stay in their caches.
  const bool cuts_a = a_form.transposed ? split.rows > 1 : split.inner > 1;
  const bool cuts_b = b_form.transposed ? split.inner > 1 : split.columns > 1;
  if ((size.rows == 1 && cuts_b) || (size.columns == 1 && cuts_a)) cost *= 1.25;
  return cost * largest(count_, split.batch);
}

ProductShares::Split ProductShares::choose_split(int threads, bool packed) const {
  const double work = static_cast<double>(count_) * static_cast<double>(size.rows + 4) *
                      static_cast<double>(size.columns + 4) * static_cast<double>(size.inner + 4);
  const int parts = parts_for(static_cast<int64_t>(std::min(work, 1e18)), kProductGrain, threads);
  const bool is_batch = count_ > 1;
  Split best;
  for (int outer = 1; outer <= parts; ++outer) {
    for (int columns = 1; outer * columns <= parts; ++columns) {
      const Split split{is_batch ? outer : 1, parts / outer / columns, columns, is_batch ? 1 : outer};
      if (cost_of(split, packed) < cost_of(best, packed)) best = split;
    }
  }
  return best;
}

ProductShares::Share ProductShares::share(int part) const {
  const int outer = part / (split_.rows * split_.columns);
  return {share_of(count_, outer % split_.batch, split_.batch),
          share_of(size.rows, part / split_.columns % split_.rows, split_.rows),
          share_of(size.columns, part % split_.columns, split_.columns, tile_columns_),
          share_of(size.inner, outer % split_.inner, split_.inner, kInnerStep), outer % split_.inner};
}

int64_t ProductShares::offset(size_t input, int64_t number) const {
  int64_t offset = 0;
  for (int axis = batch_.extents.rank() - 1; number > 0; number /= batch_.extents[axis--]) {
    offset += number % batch_.extents[axis] * batch_.strides[input][axis];
  }
  return offset;
}

}  // namespace hetu::cpu_kernels

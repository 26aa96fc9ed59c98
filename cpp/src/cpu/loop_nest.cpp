#include "cpu/loop_nest.h"

namespace hetu::cpu_kernels {

LoopNest::LoopNest(const Shape& shape, const Shape& order, const std::vector<Shape>& strides)
    : strides_(strides.size()) {
  for (const int64_t axis : order) {
    if (shape[axis] == 1) continue;
    bool merges = !extents_.empty();
    for (size_t k = 0; merges && k < strides.size(); ++k) merges = strides_[k].back() == strides[k][axis] * shape[axis];
    if (!merges) {
      extents_.push_back(1);
      for (Shape& merged : strides_) merged.push_back(0);
    }
    const int last = extents_.rank() - 1;
    extents_[last] *= shape[axis];
    for (size_t k = 0; k < strides.size(); ++k) strides_[k][last] = strides[k][axis];
  }
  while (extents_.rank() < 2) {
    extents_ = Shape{1}.followed_by(extents_);
    for (Shape& merged : strides_) merged = Shape{0}.followed_by(merged);
  }
  rows_ = extents_.slice(0, extents_.rank() - 1).elements();
}

bool LoopNest::is_contiguous(size_t operand) const {
  const Shape dense = dense_strides(extents_);
  for (int axis = 0; axis < extents_.rank(); ++axis) {
    if (extents_[axis] > 1 && strides_[operand][axis] != dense[axis]) return false;
  }
  return true;
}

bool LoopNest::is_uniform(size_t operand) const { return strides_[operand] == Shape::filled(extents_.rank(), 0); }

int64_t LoopNest::offset_of_row(size_t operand, int64_t row) const {
  const Shape& strides = strides_[operand];
  int64_t offset = 0;
  for (int axis = extents_.rank() - 2; axis > 0; --axis) {
    offset += row % extents_[axis] * strides[axis];
    row /= extents_[axis];
  }
  return offset + row * strides[0];
}

LoopNest::Share LoopNest::share(int part, int parts) const {
  constexpr int64_t kCacheLine = 16;
  if (rows_ % parts == 0 || rows_ >= std::min(int64_t{8} * parts, width())) {
    return {share_of(rows_, part, parts), {0, width()}};
  }
  return {{0, rows_}, share_of(width(), part, parts, kCacheLine)};
}

}  // namespace hetu::cpu_kernels

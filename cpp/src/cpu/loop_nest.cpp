#include "cpu/loop_nest.h"

#include "backend/view.h"

namespace hetu::cpu_kernels {

LoopNest::LoopNest(const Shape& shape, const Shape& order, const std::vector<Shape>& strides) {
  MergedAxes merged(shape, order, strides);
  extents_ = merged.extents;
  strides_ = std::move(merged.strides);
  if (extents_.rank() == 1) {
    extents_ = Shape{1}.followed_by(extents_);
    for (Shape& operand : strides_) operand = Shape{0}.followed_by(operand);
  }
  rows_ = extents_.slice(0, extents_.rank() - 1).elements();
}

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

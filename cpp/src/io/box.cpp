#include "io/box.h"

#include <algorithm>
#include <cstring>

namespace hetu {
namespace {

constexpr int64_t kRunBytes = int64_t{8} << 20;

}  // namespace

Box Box::overlap(const Box& other) const {
  Box common = *this;
  for (int axis = 0; axis < size.rank(); ++axis) {
    common.begin[axis] = std::max(begin[axis], other.begin[axis]);
    const int64_t end = std::min(begin[axis] + size[axis], other.begin[axis] + other.size[axis]);
    common.size[axis] = std::max<int64_t>(end - common.begin[axis], 0);
  }
  return common;
}

Box Box::share(int part, int parts) const {
  const int64_t least = size[0] / parts;
  const int64_t longer = size[0] % parts;
  Box rows = *this;
  rows.begin[0] += part * least + std::min<int64_t>(part, longer);
  rows.size[0] = least + (part < longer ? 1 : 0);
  return rows;
}

std::vector<Box> Box::runs(DType dtype) const {
  if (empty()) return {};
  if (size.empty()) return {*this};
  const auto row_bytes = static_cast<int64_t>(TensorType{dtype, size.slice(1)}.bytes());
  const int64_t step = std::max<int64_t>(kRunBytes / row_bytes / 8 * 8, row_bytes % 8 == 0 ? 1 : 8);
  std::vector<Box> runs;
  for (int64_t first = 0; first < size[0]; first += step) {
    Box& run = runs.emplace_back(*this);
    run.begin[0] += first;
    run.size[0] = std::min(step, size[0] - first);
  }
  return runs;
}

void copy_overlap(const Tensor& from, const Box& from_box, const Tensor& to, const Box& to_box) {
  const Box common = from_box.overlap(to_box);
  if (common.empty()) return;
  // From axis `inner` on, the elements lie end to end on both sides.
  int inner = std::max(common.size.rank() - 1, 0);
  while (inner > 0 && common.size[inner] == from_box.size[inner] && common.size[inner] == to_box.size[inner]) --inner;
  const auto address = [&](const Tensor& tensor, const Box& box, int64_t line) {
    int64_t offset = 0;
    int64_t stride = 1;
    for (int axis = box.size.rank() - 1; axis >= 0; stride *= box.size[axis--]) {
      offset += (common.begin[axis] - box.begin[axis] + (axis < inner ? line % common.size[axis] : 0)) * stride;
      if (axis < inner) line /= common.size[axis];
    }
    return static_cast<char*>(tensor.data()) + static_cast<size_t>(offset) * size_of(tensor.dtype());
  };
  const size_t bytes = TensorType{from.dtype(), common.size.slice(inner)}.bytes();
  for (int64_t line = 0, lines = common.size.slice(0, inner).elements(); line < lines; ++line) {
    std::memcpy(address(to, to_box, line), address(from, from_box, line), bytes);
  }
}

}  // namespace hetu

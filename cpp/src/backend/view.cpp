#include "backend/view.h"

#include <algorithm>
#include <cstdlib>

namespace hetu {
namespace {

bool same_strides(const Shape& shape, const Shape& a, const Shape& b) {
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] > 1 && a[axis] != b[axis]) return false;
  }
  return true;
}

}  // namespace

bool View::coincides_with(const View& other) const {
  return buffer == other.buffer && offset == other.offset && type == other.type &&
         same_strides(shape(), strides, other.strides);
}

bool has_layout(const View& view, Layout layout) {
  if (layout == Layout::Any || layout == Layout::Strided || view.type.csr || view.elements() == 0) return true;
  if (layout == Layout::Matrix) return matrix_form(view).has_value();
  if (layout == Layout::EvenMatrices) return matrix_form(view) && matrix_distance(view);
  const Shape& shape = view.shape();
  if (layout == Layout::Rows && shape.rank() > 1)
    return same_strides(shape.slice(1), view.strides.slice(1), dense_strides(shape.slice(1)));
  return same_strides(
      shape, view.strides,
      layout == Layout::Compact ? compact_strides(shape, memory_order(view)) : strides_for(shape, layout));
}

Shape strides_for(const Shape& shape, Layout layout) {
  if (layout != Layout::ChannelsLast || shape.rank() < 3) return dense_strides(shape);
  Shape order = axes_in_order(shape.rank());
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return compact_strides(shape, order);
}

Shape memory_order(const View& view) {
  Shape order = axes_in_order(view.shape().rank());
  std::sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
    return std::pair(-std::abs(view.strides[a]), a) < std::pair(-std::abs(view.strides[b]), b);
  });
  return order;
}

Shape compact_strides(const Shape& shape, const Shape& order) {
  Shape strides = shape;
  int64_t stride = 1;
  for (int place = order.rank() - 1; place >= 0; --place) {
    strides[order[place]] = stride;
    stride *= std::max<int64_t>(shape[order[place]], 1);
  }
  return strides;
}

std::optional<MatrixForm> matrix_form(const View& view) {
  const int last = view.shape().rank() - 1;
  for (const bool transposed : {false, true}) {
    const int inner = transposed ? last - 1 : last;
    const int outer = transposed ? last : last - 1;
    const int64_t run = std::max<int64_t>(view.shape()[inner], 1);
    const int64_t leading = view.shape()[outer] > 1 ? view.strides[outer] : run;
    if ((run == 1 || view.strides[inner] == 1) && leading >= run) return MatrixForm{transposed, leading};
  }
  return std::nullopt;
}

std::optional<int64_t> matrix_distance(const View& view) {
  const MergedAxes batch(view.shape(), axes_in_order(view.shape().rank() - 2), {view.strides});
  const bool even = batch.extents.rank() == 1 && batch.strides[0][0] >= 0;
  return even ? std::optional(batch.strides[0][0]) : std::nullopt;
}

MergedAxes::MergedAxes(const Shape& shape, const Shape& order, const std::vector<Shape>& operand_strides)
    : strides(operand_strides.size()) {
  const auto add_axis = [&] {
    extents.push_back(1);
    for (Shape& merged : strides) merged.push_back(0);
  };
  for (const int64_t axis : order) {
    if (shape[axis] == 1) continue;
    bool merges = !extents.empty();
    for (size_t k = 0; merges && k < strides.size(); ++k)
      merges = strides[k].back() == operand_strides[k][axis] * shape[axis];
    if (!merges) add_axis();
    const int last = extents.rank() - 1;
    extents[last] *= shape[axis];
    for (size_t k = 0; k < strides.size(); ++k) strides[k][last] = operand_strides[k][axis];
  }
  if (extents.empty()) add_axis();
}

Reading reading_of(const View& input, const View& output) {
  const Shape& shape = output.shape();
  if (same_strides(shape, input.strides, Shape::filled(shape.rank(), 0))) return Reading::Uniform;
  return same_strides(shape, input.strides, output.strides) ? Reading::Contiguous : Reading::Strided;
}

}  // namespace hetu

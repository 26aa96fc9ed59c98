#include "primitives/window.h"

#include <algorithm>

namespace hetu {
namespace {

constexpr int64_t kMaxSide = int64_t{1} << 31;

}  // namespace

Window::Window(const Attributes& attributes, const Shape& kernel)
    : kernel(kernel),
      padding(attributes.list("padding")),
      stride(attributes.list("stride")),
      dilation(attributes.list("dilation")),
      groups(attributes.integer("groups")) {}

Shape Window::output_shape(Value x, int64_t channels) const {
  Shape shape{x.shape()[0], channels};
  for (int direction = 0; direction < 2; ++direction) {
    const Size padded = x.size(2 + direction) + 2 * padding[direction];
    require_shape(
        may_fit(1, kernel[direction]) && may_fit(kernel[direction], padded) && may_fit(reach(direction), padded),
        "a kernel of {} with dilation {} does not fit in {} with padding {}", kernel, dilation, x, padding);
    shape.push_back((padded - reach(direction)) / stride[direction] + 1);
  }
  return shape;
}

void require_images(Value x) {
  require_shape(x.rank() == 4, "{} must have four axes, the last two being height and width", x);
  require_shape(std::max(x.shape()[2], x.shape()[3]) < kMaxSide, "the sides of {} must be below {}", x, kMaxSide);
}

}  // namespace hetu

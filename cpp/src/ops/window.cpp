#include "ops/window.h"

#include <algorithm>

namespace hetu {
namespace {

// Keeps the products of these arguments with any extent from overflowing.
constexpr int64_t kMaxArgument = 1024 * int64_t{1024};
constexpr int64_t kMaxSide = int64_t{1} << 31;

}  // namespace

Attributes Window::attributes(const Operator& op, const ConvOptions& options, const Site& site) {
  const auto checked = [&](std::string_view name, Size2d size, int64_t least) -> Attributes::Entry {
    const Shape pair{size.height, size.width};
    require_argument(std::ranges::min(pair) >= least && std::ranges::max(pair) <= kMaxArgument, op, site,
                     "the {} is {}, but must be from {} to {}", name, pair, least, kMaxArgument);
    return {name, pair};
  };
  require_argument(options.groups >= 1, op, site, "there cannot be {} groups", options.groups);
  return {checked("padding", options.padding, 0),
          checked("stride", options.stride, 1),
          checked("dilation", options.dilation, 1),
          {"groups", options.groups}};
}

Window::Window(const Attributes& attributes, const Shape& kernel)
    : kernel(kernel),
      padding(attributes.list("padding")),
      stride(attributes.list("stride")),
      dilation(attributes.list("dilation")),
      groups(attributes.integer("groups")) {}

Shape Window::output_shape(Value x, int64_t channels) const {
  Shape shape{x.shape()[0], channels};
  for (int direction = 0; direction < 2; ++direction) {
    const int64_t padded = x.shape()[2 + direction] + 2 * padding[direction];
    require_shape(kernel[direction] >= 1 && kernel[direction] <= padded && reach(direction) <= padded,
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

#include "ops/window_attributes.h"

#include <algorithm>

namespace hetu {
namespace {

// Keeps the products of these arguments with any extent from overflowing.
constexpr int64_t kMaxArgument = 1024 * int64_t{1024};

}  // namespace

Attributes window_attributes(const Operator& op, const ConvOptions& options, const Site& site) {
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

}  // namespace hetu

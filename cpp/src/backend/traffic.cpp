#include "backend/traffic.h"

#include <algorithm>
#include <stdexcept>

namespace hetu {

size_t distinct_bytes(const View& view) {
  size_t bytes = size_of(view.dtype());
  for (int axis = 0; axis < view.shape().rank(); ++axis) {
    bytes *=
        static_cast<size_t>(view.strides[axis] == 0 ? std::min<int64_t>(view.shape()[axis], 1) : view.shape()[axis]);
  }
  return bytes;
}

Prepared moving(size_t bytes, Prepared kernel) {
  kernel->implementation.traffic.operands = bytes;
  return kernel;
}

Prepared also_moving(size_t bytes, Prepared kernel) {
  kernel->implementation.traffic.extra += bytes;
  return kernel;
}

Prepared planned_kernel(size_t workspace_bytes) {
  return make_kernel([](const Launch&) { throw std::logic_error("the plan of a dry run was run"); }, workspace_bytes);
}

}  // namespace hetu

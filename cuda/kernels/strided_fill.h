#pragma once

#include "backend/backend.h"

namespace hetu::gpu_kernels {

/// Sets every element of a view.
class StridedFill {
 public:
  StridedFill(const View& to, const Scalar& value);

  /// Takes the view's first element.
  void run(Stream& stream, void* to) const;

 private:
  size_t element_bytes_;
  uint64_t bits_ = 0;
  MergedAxes axes_;
};

}  // namespace hetu::gpu_kernels

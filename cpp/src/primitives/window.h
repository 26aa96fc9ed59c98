#pragma once

#include "graph/axis_labels.h"

namespace hetu {

/// How a kernel slides over an image. Each member holds the vertical, then the horizontal value.
struct Window {
  Window(const Attributes& attributes, const Shape& kernel);

  /// The pixels from a kernel's first tap to its last.
  Size reach(int direction) const { return (Size(kernel[direction]) - 1) * dilation[direction] + 1; }

  /// The shape of the output, of `channels`, for the images `x`.
  Shape output_shape(Value x, int64_t channels) const;

  Shape kernel;
  Shape padding;
  Shape stride;
  Shape dilation;
  int64_t groups;
};

void require_images(Value x);

}  // namespace hetu

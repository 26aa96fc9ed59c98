// Convolution, pooling and resizing, on images of shape [batch, channels, height, width].
#pragma once

#include "hetu/graph/interpolation.h"
#include "hetu/graph/node.h"

namespace hetu {

/// One number for both directions, or one for each.
struct Size2d {
  Size2d(int64_t both) : height(both), width(both) {}
  Size2d(int64_t height, int64_t width) : height(height), width(width) {}

  int64_t height;
  int64_t width;
};

struct ConvOptions {
  Size2d padding = 0;
  Size2d stride = 1;
  Size2d dilation = 1;
  int64_t groups = 1;
};

/// Cross-correlation with filters of shape [outputs, channels / groups, height, width].
Node conv2d_op(const Node& x, const Node& filter, const ConvOptions& options = {}, const Site& site = {});

/// The same, plus one bias for each output channel.
Node conv2d_add_bias_op(const Node& x, const Node& filter, const Node& bias, const ConvOptions& options = {},
                        const Site& site = {});

/// The adjoint of `conv2d_op`, with filters of shape [channels, outputs / groups, height, width]. `output_padding`,
/// which is less than the stride, adds rows and columns at the end.
Node conv2d_transpose_op(const Node& x, const Node& filter, const ConvOptions& options = {}, Size2d output_padding = 0,
                         const Site& site = {});

/// These take the stride to have left no remainder.
Node conv2d_gradient_of_data_op(const Node& filter, const Node& gradient, const ConvOptions& options = {},
                                const Site& site = {});
Node conv2d_gradient_of_filter_op(const Node& x, const Node& gradient, const ConvOptions& options = {},
                                  const Site& site = {});

/// The padding must be smaller than the kernel.
struct PoolOptions {
  Size2d kernel = 2;
  Size2d padding = 0;
  Size2d stride = 2;
};

/// Ignores the padding. The gradient goes to the first of equal maxima.
Node max_pool2d_op(const Node& x, const PoolOptions& options, const Site& site = {});

/// Counts the padding as zeros.
Node avg_pool2d_op(const Node& x, const PoolOptions& options, const Site& site = {});

Node max_pool2d_gradient_op(const Node& y, const Node& gradient, const Node& x, const PoolOptions& options,
                            const Site& site = {});
Node avg_pool2d_gradient_op(const Node& y, const Node& gradient, const Node& x, const PoolOptions& options,
                            const Site& site = {});

Node resize_op(const Node& x, Size2d size, Interpolation mode = Interpolation::Bilinear, const Site& site = {});

/// To the input's size times the factors, rounded down.
Node resize_by_op(const Node& x, double vertical, double horizontal, Interpolation mode = Interpolation::Bilinear,
                  const Site& site = {});

}  // namespace hetu

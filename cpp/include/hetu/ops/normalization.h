// Normalisation. `eps` is added to the biased variance, under the root.
#pragma once

#include "hetu/graph/node.h"

namespace hetu {

/// Over all axes but the channels, axis 1. Training uses the batch's statistics, and moves the running ones a
/// share `momentum` of the way to them; inference uses the running ones.
Node batch_normalization_op(const Node& x, const Node& scale, const Node& bias, double momentum = 0.99,
                            double eps = 0.01, const Site& site = {});

/// A float32 variable that starts at `start`, and that is saved and protected as a batch norm's own statistics are.
Node running_statistic(const std::string& name, int64_t channels, double start, const Site& site = {});

/// The same norm, with its running statistics in two variables, which several nodes can share. Only one of
/// those may train in a run.
Node tracked_batch_normalization_op(const Node& x, const Node& scale, const Node& bias, const Node& running_mean,
                                    const Node& running_var, double momentum = 0.99, double eps = 0.01,
                                    const Site& site = {});

/// With `biased`, the running variance follows the very variance that a batch is divided by.
Node tracked_batch_norm(const Node& x, const Node& scale, const Node& bias, const Node& running_mean,
                        const Node& running_var, double momentum, double eps, bool biased, const Site& site = {});

/// Holds the three gradients of `forward`, a `batch_normalization_op`, for the next three operators to read.
Node batch_normalization_gradient_op(const Node& gradient, const Node& x, const Node& scale, const Node& forward,
                                     double eps, const Site& site = {});
Node batch_normalization_gradient_of_data_op(const Node& gradients, const Node& x, const Site& site = {});
Node batch_normalization_gradient_of_scale_op(const Node& gradients, const Node& scale, const Site& site = {});
Node batch_normalization_gradient_of_bias_op(const Node& gradients, const Node& bias, const Site& site = {});

/// Over the last axis.
Node layer_normalization_op(const Node& x, const Node& scale, const Node& bias, double eps = 0.01,
                            const Site& site = {});

/// Over the height and width of each image and channel.
Node instance_normalization2d_op(const Node& x, double eps = 0.01, const Site& site = {});

/// Over each sample's groups of consecutive channels, axis 1, and all later axes. Scale and bias are per channel.
Node group_normalization_op(const Node& x, const Node& scale, const Node& bias, int64_t groups, double eps = 1e-5,
                            const Site& site = {});

/// x / sqrt(mean(x^2) + eps) * scale, over the last axis.
Node rms_normalization_op(const Node& x, const Node& scale, double eps = 1e-6, const Site& site = {});

}  // namespace hetu

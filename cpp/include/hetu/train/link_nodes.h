// The nodes that the kernel links need beside the operators: the same kernels, with the caller holding what a graph
// keeps to itself (statistics, seeds, optimizer state).
#pragma once

#include "hetu/graph/node.h"

namespace hetu::link {

/// `value` as a dense tensor of the type of `output`. Their shapes may differ only by axes of size 1.
Node fitted(const Node& value, const Tensor& output, const Site& site = {});

/// The gradient for a softmax's input, from its output `y`.
Node softmax_gradient(const Node& y, const Node& gradient, const Site& site = {});

/// Dropout whose mask, which broadcasts to `x`, follows from one int64.
Node seeded_dropout(const Node& x, const Node& seed, const Shape& mask_shape, double keep_prob, const Site& site = {});

/// What has statistics of its own: each channel (axis 1) of a batch, or each row of a matrix.
enum class Normalize : uint8_t { Channels, Rows };

/// The output, the means and the biased variances.
std::vector<Node> normalization(Normalize each, const Node& x, const Node& scale, const Node& bias, double eps,
                                const Site& site = {});

/// The gradients of x, the scale and the bias.
std::vector<Node> normalization_gradients(Normalize each, const Node& gradient, const Node& x, const Node& scale,
                                          const Node& mean, const Node& variance, double eps, const Site& site = {});

/// One optimizer step on the caller's memory.
struct Step {
  Node gradient;  ///< Dense or row-sparse.
  Node rate;      ///< Of one element.

  /// The parameter, then the optimizer's state for it. The node does not keep them alive: run it only while they are.
  std::vector<Tensor> targets;
};

Node sgd_update(const Step& step, const Site& site = {});

/// With a row-sparse gradient and no `nesterov`, the velocity is kept already multiplied by `momentum`.
Node momentum_update(const Step& step, double momentum, bool nesterov, const Site& site = {});

Node adagrad_update(const Step& step, double eps, const Site& site = {});

/// The powers are the betas raised to the step's number.
Node adam_update(const Step& step, const Node& beta1_power, const Node& beta2_power, double beta1, double beta2,
                 double eps, const Site& site = {});

}  // namespace hetu::link

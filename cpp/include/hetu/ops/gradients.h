#pragma once

#include "hetu/graph/node.h"

namespace hetu {

/// One node for each of `targets`: the gradient of the sum of `outputs`, each weighted by its entry of `seeds`.
/// With no seeds, or an undefined one, the weights are ones. Throws if no gradient reaches a target.
std::vector<Node> gradients(const std::vector<Node>& outputs, const std::vector<Node>& targets,
                            const std::vector<Node>& seeds = {}, const Site& site = {});

inline std::vector<Node> gradients(const Node& output, const std::vector<Node>& targets, const Site& site = {}) {
  return gradients(std::vector{output}, targets, {}, site);
}

/// The same, as if each of `stops` were behind a `stop_gradient_op`. They must be floating.
std::vector<Node> gradients_up_to(const std::vector<Node>& outputs, const std::vector<Node>& targets,
                                  const std::vector<Node>& seeds, const std::vector<Node>& stops,
                                  const Site& site = {});

/// Those of `candidates` that a gradient of `outputs` reaches without passing through one of `stops`.
std::vector<Node> reached_up_to(const std::vector<Node>& outputs, const std::vector<Node>& candidates,
                                const std::vector<Node>& stops);

/// Those of `candidates` that a gradient of `outputs` reaches.
std::vector<Node> reached_by_gradient(const std::vector<Node>& outputs, const std::vector<Node>& candidates);

}  // namespace hetu

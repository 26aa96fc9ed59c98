#pragma once

#include "hetu/runtime/executor.h"

namespace hetu {

/// A placeholder's value, or only the type of one on the host.
struct PlannedFeed {
  Node placeholder;
  std::variant<Tensor, CsrMatrix, TensorType> value;
};

struct ExplainOptions {
  /// The plan is that of the first of so many workers on one host. They are replicas, unless the graph places them.
  int ranks = 1;

  /// The name by which the nodes' loaders are chosen.
  std::string group{Executor::kDefaultGroup};
};

/// What an executor of `nodes` with these options would do in a run. It makes no weights, joins no job and asks no
/// device, so a build with CUDA can plan for a GPU that is not there.
Explanation explain(const std::vector<Node>& nodes, const std::vector<PlannedFeed>& feeds = {},
                    ExecutorOptions executor = {}, const ExplainOptions& options = {});

}  // namespace hetu

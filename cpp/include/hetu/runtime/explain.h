#pragma once

#include "hetu/runtime/executor.h"

namespace hetu {

/// A placeholder's value, or only the type of one on the host.
struct PlannedFeed {
  Node placeholder;
  std::variant<Tensor, CsrMatrix, TensorType> value;
};

struct ExplainOptions {
  /// The workers, all on one host. They are replicas, unless the graph places them or the executor is `parallel`.
  int ranks = 1;

  /// The name by which the nodes' loaders are chosen.
  std::string group{Executor::kDefaultGroup};

  int rank = 0;  ///< Of the worker whose plan it is.
};

/// What an executor of `nodes` with these options would do in a run. It makes no weights, joins no job and asks no
/// device, so a build with CUDA can plan for a GPU that is not there.
Explanation explain(const std::vector<Node>& nodes, const std::vector<PlannedFeed>& feeds = {},
                    ExecutorOptions executor = {}, const ExplainOptions& options = {});

}  // namespace hetu

#pragma once

#include <mutex>

#include "checkpoint/held_state.h"
#include "hetu/runtime/model.h"
#include "model/graph_records.h"

namespace hetu {

struct Model::Parts {
  Parts(RebuiltGraph graph, Executor executor) : graph(std::move(graph)), executor(std::move(executor)) {}

  std::vector<Tensor> run(std::string_view group, const std::vector<Input>& inputs, void (*poll)());
  std::shared_ptr<Scheduler> first_schedule() const;

  RebuiltGraph graph;
  Executor executor;

  /// The variables and statistics, by the names that they have in the checkpoints of the program that exported them.
  std::map<std::string, StateKey> weights;
  bool is_packed = false;  ///< Then it has more weights than those.
  std::mutex updating;
  bool is_at_checkpoint = false;  ///< And not only past the store's `checkpoint_id`.
};

}  // namespace hetu

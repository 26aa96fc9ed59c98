// What every pass over the typed graph is written with.
#pragma once

#include <functional>

#include "graph/typed_graph.h"

namespace hetu {

/// Visits each instruction, with its inputs already replaced. `visit` may emit more, and returns the value that
/// stands for the first output from now on, its siblings for the others; or none, to keep the instruction.
void rewrite(Graph& graph, const std::function<Value(Instruction&)>& visit);

/// Replaces each instruction that is `chosen` by its primitive's decomposition, until none is left.
void spell_out(Graph& graph, const std::function<bool(const Instruction*)>& chosen);

/// How many inputs read each instruction, by its index.
std::vector<int> count_uses(const Graph& graph);

void remove_dead(Graph& graph);

}  // namespace hetu

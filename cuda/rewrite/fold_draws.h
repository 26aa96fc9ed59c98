// Programs that draw their own random numbers, so that no tensor of those is stored.
#pragma once

#include <vector>

#include "graph/typed_graph.h"

namespace hetu::cuda {

/// A `kFused` that writes no state, and some of whose inputs stand for a `kRandomUniform` of its shape. Each of those
/// is the seed. One more input follows the program's: the step.
extern const Primitive kDrawingFused;

struct DrawnInput {
  size_t input;
  int64_t number;  ///< Of its sequence.
};

/// In the order of the inputs. None for any other program.
std::vector<DrawnInput> drawn_inputs(const Attributes& attributes);

void fold_draws(Graph& graph);

}  // namespace hetu::cuda

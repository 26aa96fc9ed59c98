// Parts of a graph that exist only in training, or only in inference.
#pragma once

#include "graph/operator.h"

namespace hetu {

/// The nodes of `order` that a run in this mode leaves out, since only the other input of a `by_mode` reads them.
std::vector<bool> of_the_other_mode(const std::vector<Node>& order, const std::vector<Node>& fetches, bool training);

}  // namespace hetu

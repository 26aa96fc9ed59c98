#pragma once

#include "graph/typed_graph.h"

namespace hetu {

/// Zeros, with each input put into a box, as `kEmbed` does it. The attributes "begin" and "step" repeat for each input.
/// The first "placed" boxes do not meet, and the inputs after those, which are floats, are added to what is there.
/// Only `join_pieces` emits it.
extern const Primitive kAssemble;

}  // namespace hetu

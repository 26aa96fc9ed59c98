// The passes for convolutions, pooling and the activations between them.
#pragma once

#include "graph/typed_graph.h"

namespace hetu::cuda {

/// Images of any float but float64, to as many in half precision whose channels are filled up with zeros to 4 or 8.
extern const Primitive kPadChannels;

/// Stores the places of maxima in bytes, makes a mean of an average pooling over whole images, and lets a ReLU's
/// gradient find its mask from what the backward pass reads anyway.
void trim_images(Graph& graph);

/// Pads the few channels of a first layer in half precision, so that tensor cores apply.
void pad_channels(Graph& graph);

}  // namespace hetu::cuda

// Explicit copies between devices. An executor inserts those that a graph needs, so these only choose where a value is.
#pragma once

#include "hetu/graph/node.h"

namespace hetu {

Node datah2d_op(const Node& x, Device device, const Site& site = {});
Node datad2h_op(const Node& x, const Site& site = {});

}  // namespace hetu

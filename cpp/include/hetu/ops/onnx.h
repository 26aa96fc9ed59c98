// The operators that an imported ONNX graph needs beside the classic ones. They keep rank 0, integers and bools as
// they are, and take shapes and axes as nodes, whose values are worked out whenever the graph meets new feed shapes.
#pragma once

#include "hetu/graph/reading.h"

namespace hetu {

/// The operator "onnx_" + `name`. The files `cpp/src/ops/onnx_*.cpp` say what inputs and arguments each takes.
Node onnx_op(std::string_view name, const std::vector<Node>& inputs, const NodeArguments& arguments = {},
             const Site& site = {});

}  // namespace hetu

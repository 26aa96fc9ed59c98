// How the primitives that can take part in a size are worked out without a run: see `Primitive::evaluate`.
#pragma once

#include "graph/typed_graph.h"

namespace hetu {

using KnownInputs = std::span<const Numbers* const>;

Numbers evaluate_elementwise(Value output, KnownInputs inputs);
Numbers evaluate_transpose(Value output, KnownInputs inputs);
Numbers evaluate_broadcast(Value output, KnownInputs inputs);
Numbers evaluate_slice(Value output, KnownInputs inputs);
Numbers evaluate_embed(Value output, KnownInputs inputs);
Numbers evaluate_concat(Value output, KnownInputs inputs);
Numbers evaluate_sum(Value output, KnownInputs inputs);
Numbers evaluate_max(Value output, KnownInputs inputs);
Numbers evaluate_iota(Value output, KnownInputs inputs);
Numbers evaluate_check_indices(Value output, KnownInputs inputs);
Numbers evaluate_gather_rows(Value output, KnownInputs inputs);

}  // namespace hetu

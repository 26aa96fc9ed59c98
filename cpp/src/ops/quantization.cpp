#include "primitives/inference/packed.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

const Operator kDequantizeOp{
    "dequantize(packed, scales; rows: int > 0 <= 1e12, columns: int > 0 <= 1e12, round_inputs: bool = 1)",
    kExactNoGradient, [](Lowering& op) {
  return dequantize(op[0], op[1], op.integer("rows"), op.integer("columns"),
                    op.flag("round_inputs") ? PackedInputs::Rounded : PackedInputs::Exact);
}};

}  // namespace
}  // namespace hetu

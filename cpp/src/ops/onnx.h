// What the files of the ONNX family share.
#pragma once

#include "ops/known_values.h"
#include "primitives/along_axis.h"
#include "primitives/integer.h"
#include "primitives/section.h"

namespace hetu {

/// An operator that `onnx_op` can make. Its inputs keep their dtypes, and all but the first `data` take no gradient.
struct OnnxOperator : Operator {
  OnnxOperator(std::string_view name, size_t inputs, size_t data, std::vector<std::string_view> attributes,
               Lower lower);

  size_t inputs;
  std::vector<std::string_view> attributes;
};

/// For a lowering that reads the values of inputs. Those are not at hand when a node is made, so neither is its type.
template <Value (*Lower)(Lowering&)>
Value when_specialised(Lowering& op) {
  return op.context.checking_only() ? Value{} : Lower(op);
}

/// The known axes of a tensor of `rank`, counted from the front. They must be distinct.
Shape known_axes(Value axes, int rank);

/// An int64 of rank 0, exact even where a double is not.
Value whole_number(Graph& graph, int64_t number);

inline Value integer_arithmetic(IntegerFunction function, Value a, int64_t b) {
  return integer_arithmetic(function, a, whole_number(a.graph(), b));
}

/// In the dtype that arithmetic on it is done in: float32, float64 or int64.
inline Value widened(Value x) { return cast(x, is_floating(x.dtype()) ? arithmetic_dtype(x.dtype()) : DType::Int64); }

/// The lines of `x` along `axis` that the checked `ids`, a vector, name.
Value take(Value x, int axis, Value ids);

}  // namespace hetu

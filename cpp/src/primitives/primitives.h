// The primitives of every family, and the functions that emit them. Each checks its operands' shapes; their dtypes
// must agree already. Back ends find a primitive's contract here.
#pragma once

#include "graph/lowering.h"
#include "primitives/elementwise_table.h"

namespace hetu {

// elementwise.cpp. Operands broadcast, and are all float32, float64 or int64. So is a comparison's 0 or 1. Arithmetic
// on int64 has the attribute "checked" if `Graph::checks_integers` was set.
const Primitive& primitive_of(Elementwise function);
Elementwise function_of(const Primitive& primitive);
Value elementwise(Elementwise function, Values operands);

inline Value sqrt(Value x) { return elementwise(Elementwise::Sqrt, {x}); }
inline Value rsqrt(Value x) { return elementwise(Elementwise::Rsqrt, {x}); }
inline Value log(Value x) { return elementwise(Elementwise::Log, {x}); }
inline Value exp(Value x) { return elementwise(Elementwise::Exp, {x}); }
inline Value sin(Value x) { return elementwise(Elementwise::Sin, {x}); }
inline Value cos(Value x) { return elementwise(Elementwise::Cos, {x}); }
inline Value erf(Value x) { return elementwise(Elementwise::Erf, {x}); }
inline Value abs(Value x) { return elementwise(Elementwise::Abs, {x}); }
inline Value floor(Value x) { return elementwise(Elementwise::Floor, {x}); }
inline Value round(Value x) { return elementwise(Elementwise::Round, {x}); }
inline Value tanh(Value x) { return elementwise(Elementwise::Tanh, {x}); }
inline Value sigmoid(Value x) { return elementwise(Elementwise::Sigmoid, {x}); }
inline Value pow(Value a, Value b) { return elementwise(Elementwise::Pow, {a, b}); }
inline Value maximum(Value a, Value b) { return elementwise(Elementwise::Maximum, {a, b}); }
inline Value minimum(Value a, Value b) { return elementwise(Elementwise::Minimum, {a, b}); }
inline Value equal(Value a, Value b) { return elementwise(Elementwise::Equal, {a, b}); }
inline Value less_equal(Value a, Value b) { return elementwise(Elementwise::LessEqual, {a, b}); }
inline Value less(Value a, Value b) { return elementwise(Elementwise::Less, {a, b}); }
inline Value gate(Value sign, Value x) { return elementwise(Elementwise::Gate, {sign, x}); }
inline Value select(Value condition, Value a, Value b) { return elementwise(Elementwise::Select, {condition, a, b}); }

/// `select` for a condition of any dtype, and operands that share any.
inline Value pick(Value condition, Value a, Value b) {
  const Value wide = widened(a);
  // By way of bool, or a tiny float64 would round to false.
  const Value flags = condition.dtype() == wide.dtype() ? condition : cast(cast(condition, DType::Bool), wide.dtype());
  return cast(select(flags, wide, widened(b)), a.dtype());
}

inline Value operator-(Value x) { return elementwise(Elementwise::Neg, {x}); }
inline Value operator+(Value a, Value b) { return elementwise(Elementwise::Add, {a, b}); }
inline Value operator-(Value a, Value b) { return elementwise(Elementwise::Sub, {a, b}); }
inline Value operator*(Value a, Value b) { return elementwise(Elementwise::Mul, {a, b}); }
inline Value operator/(Value a, Value b) { return elementwise(Elementwise::Div, {a, b}); }
inline Value operator+(Value a, const Scalar& b) { return a + fill_like(a, b); }
inline Value operator-(Value a, const Scalar& b) { return a - fill_like(a, b); }
inline Value operator-(const Scalar& a, Value b) { return fill_like(b, a) - b; }
inline Value operator*(Value a, const Scalar& b) { return a * fill_like(a, b); }
inline Value operator/(Value a, const Scalar& b) { return a / fill_like(a, b); }

// shape.cpp
extern const Primitive kReshape;
extern const Primitive kTranspose;  ///< "permutation": the input axis of each output axis.
extern const Primitive kBroadcast;  ///< Keeps the rank.

Value reshape(Value x, const Shape& shape);
inline Value flattened(Value x) { return reshape(x, {x.count()}); }
Value transpose(Value x, const Shape& permutation);
Value broadcast(Value x, const Shape& shape);
Shape broadcast_shapes(const Shape& a, const Shape& b);

/// Swaps the last two axes.
Value swap_axes(Value x);
bool is_swap(Value x);

Value swap_axes(Value x, int first, int second);

/// Distinct axes of a tensor of `rank`, counted from the front.
Shape distinct_axes(const Shape& axes, int rank);

/// `axis` of `x`, counted from the front.
int axis_of(Value x, int64_t axis);

/// One value per channel, shaped to broadcast along axis 1 of `like`.
Value along_channels(Value x, Value like);

// section.cpp. "begin" and "step" say, for each axis, where the smaller tensor lies in the larger.
extern const Primitive kSlice;
extern const Primitive kEmbed;   ///< The inverse of a slice; "fill" goes everywhere else.
extern const Primitive kConcat;  ///< Along "axis".

Value concat(const Values& parts, int axis);

/// The sum of `embeds` as a concatenation, if they tile one axis; otherwise none.
Value join_embeds(const Values& embeds);

// reduction.cpp
extern const Primitive kSum;  ///< Over the axes where the output's extent is 1.

extern const Primitive kMax;  ///< Likewise. NaN wins, and the largest of nothing is -inf.

/// The maximum over the axes where `shape` is 1.
Value max_to(Value x, const Shape& shape);

/// Undoes a broadcast from `shape`.
Value sum_to(Value x, const Shape& shape);

/// The mean over the axes where `shape`, which has the rank of `x`, is 1.
Value mean_to(Value x, const Shape& shape);

/// The shape of `x`, with extent 1 along `axis`.
Shape collapsed(Value x, int64_t axis);

// integer.cpp. Over "axes" of an int64 that is not empty. A sum that is "checked" records a fault if it overflows.
extern const Primitive kIntegerSum;
extern const Primitive kIntegerMax;

/// For the details of integer_math.h.
Error explain_integer_fault(const Attributes& attributes, int64_t detail);

/// What `add_up`, which sums some elements of a float64 for each of its results, would make of the int64 `x`.
Value summed_exactly(Value x, const std::function<Value(Value)>& add_up);

// matmul.cpp
extern const Primitive kMatmul;     ///< Over the last two axes. Passes may add to it: see `FusedMatmul`.
extern const Primitive kCsrMatmul;  ///< A sparse matrix, f32 or f64 and "transposed" or not, times a dense one.

Value matmul(Value a, Value b);
Value csr_matmul(Value sparse, Value dense, bool transposed);

// embedding.cpp. Ids are int64, and in range or -1, which stands for no row.
extern const Primitive kCheckIds;     ///< Records a fault unless each id is below "rows", and not negative.
extern const Primitive kGatherRows;   ///< (table, ids). No row reads as zeros.
extern const Primitive kScatterRows;  ///< (ids, rows): zeros, plus each row at its id.
extern const Primitive kMergeRows;    ///< (ids, rows) to distinct ids below "rows" and their sums, among no rows.
extern const Primitive kAssignRows;   ///< (distinct ids, rows), into a state.
extern const Primitive kOneHot;

Value gather_rows(Value table, Value ids);
void assign_rows(Value state, Value ids, Value rows);

/// The distinct ids of a `kScatterRows` value, and their summed rows.
std::pair<Value, Value> merge_rows(Value scattered);

/// The sum of `kScatterRows` values as one.
Value join_scatters(const Values& scatters);

// convolution.cpp and pooling.cpp: see `Window` for the attributes.
extern const Primitive kConv;                ///< (x, filter)
extern const Primitive kConvDataGradient;    ///< (gradient, filter)
extern const Primitive kConvFilterGradient;  ///< (x, gradient)
extern const Primitive kMaxPool;             ///< To the maxima, and their places in their windows.
extern const Primitive kMaxPoolGradient;     ///< (gradient, places)
extern const Primitive kAvgPool;
extern const Primitive kAvgPoolGradient;

Value conv(Value x, Value filter, const Attributes& attributes);
Value max_pool(Value x, const Attributes& attributes);
Value avg_pool(Value x, const Attributes& attributes);

// normalization.cpp, all with "eps". Forward: (x, scale, bias) to (y, mean, biased variance).
// Backward: (gradient, x, scale, mean, variance) to the gradients of x, scale and bias.
extern const Primitive kBatchNorm;
extern const Primitive kBatchNormGradient;
extern const Primitive kLayerNorm;  ///< Of the rows of a matrix.
extern const Primitive kLayerNormGradient;

// random.cpp
extern const Primitive kRandomUniform;  ///< (i64 seed, f64 step) to f32 in [0, 1); "number" keys the sequence.

/// Which draws of its sequence an instruction takes. A shard takes those that it would have within the whole.
Runs draws_in(const Attributes& attributes);
Attributes with_draws(Attributes attributes, const Runs& draws);

/// The float64 count of the earlier runs that drew random numbers. A run that asks for it advances it, once.
Value random_step(const Lowering& op);

/// For a node whose operator is `random`. Each run draws anew.
Value random_uniform(const Lowering& op, const Shape& shape);

/// `x / keep_prob` where `mask` is set, and zero elsewhere.
Value masked(Value x, Value mask, double keep_prob);

// loss.cpp, all over the last axis.
extern const Primitive kSoftmax;
extern const Primitive kSoftmaxGradient;       ///< (gradient, y)
extern const Primitive kCrossEntropy;          ///< (logits, labels)
extern const Primitive kCrossEntropyGradient;  ///< (gradient, logits, labels)

// differentiate.cpp
/// The sum of a value's partial gradients.
Value sum_terms(const Values& terms);

/// `seed` as the gradient that `output` starts from.
Value checked_seed(Value output, Value seed);

Values differentiate(Value output, Value gradient, const Values& targets);

/// The gradient for `x` of `forward(x)`, given the gradient of that.
template <class Forward>
Value vector_jacobian_product(Value x, Value gradient, const Forward& forward) {
  const Value target = identity(x);
  return differentiate(forward(target), gradient, {target}).front();
}

/// The classic constructors have no rank 0.
inline Value at_least_1d(Value x) { return x.rank() == 0 ? reshape(x, {1}) : x; }

}  // namespace hetu

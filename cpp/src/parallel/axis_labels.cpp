#include "parallel/axis_labels.h"

#include <algorithm>

#include "graph/full_precision.h"
#include "primitives/attention.h"
#include "primitives/integer.h"
#include "primitives/loss.h"
#include "primitives/primitives.h"
#include "primitives/replicas.h"

namespace hetu {
namespace {

constexpr int64_t kWhole = AxisLabels::kWhole;

template <class... Primitives>
bool is_any(const Instruction& instruction, const Primitives&... primitives) {
  return (instruction.is(primitives) || ...);
}

/// Axis i of every input and output has the label i if `shared(i)`.
template <class Shared>
AxisLabels by_position(const Instruction& instruction, const Shared& shared) {
  const auto labels_of = [&](const Shape& shape) {
    Shape labels;
    for (int axis = 0; axis < shape.rank(); ++axis) labels.push_back(shared(axis) ? axis : kWhole);
    return labels;
  };
  AxisLabels labels;
  for (const Value input : instruction.inputs) labels.inputs.push_back(labels_of(input.shape()));
  for (const TensorType& type : instruction.types) labels.outputs.push_back(labels_of(type.shape));
  return labels;
}

AxisLabels leading(const Instruction& instruction, int count) {
  return by_position(instruction, [count](int axis) { return axis < count; });
}

/// The axes that a primitive of one rank leaves as they are.
AxisLabels untouched(const Instruction& instruction) {
  return by_position(instruction, [&](int axis) {
    return std::ranges::all_of(instruction.inputs, [&](Value input) {
      return input.shape()[axis] == instruction.types[0].shape[axis];
    }) && (!is_any(instruction, kSlice, kEmbed) || instruction.attributes.list("step")[axis] == 1);
  });
}

AxisLabels of_sum(const Instruction& instruction) {
  return {{axes_in_order(instruction.inputs[0].rank())}, untouched(instruction).outputs, true, true};
}

/// Two axes match if equally many elements come before each: both then start a run of the same memory.
AxisLabels of_reshape(const Instruction& instruction) {
  const Shape& from = instruction.inputs[0].shape();
  const Shape& to = instruction.types[0].shape;
  AxisLabels labels = leading(instruction, 0);
  for (int a = 0; a < from.rank(); ++a) {
    for (int b = 0; b < to.rank(); ++b) {
      if (from[a] > 1 && to[b] > 1 && from.slice(0, a).elements() == to.slice(0, b).elements()) {
        labels.inputs[0][a] = labels.outputs[0][b] = a;
      }
    }
  }
  labels.linear = true;
  return labels;
}

AxisLabels of_matmul(const Instruction& instruction) {
  const int m = instruction.inputs[0].rank() - 2;
  const Shape batch = axes_in_order(m);
  const int k = m + 1;
  const int n = m + 2;
  return {{batch.followed_by({m, k}), batch.followed_by({k, n})}, {batch.followed_by({m, n})}, true};
}

AxisLabels of_convolution(const Instruction& instruction) {
  const bool grouped = instruction.attributes.integer("groups") > 1;
  const int64_t in = grouped ? kWhole : 1;
  const int64_t out = grouped ? kWhole : 2;
  const Shape x{0, in, kWhole, kWhole};
  const Shape filter{out, in, kWhole, kWhole};
  const Shape y{0, out, kWhole, kWhole};
  if (instruction.is(kConv)) return {{x, filter}, {y}, true};
  if (instruction.is(kConvDataGradient)) return {{y, filter}, {x}, true};
  return {{x, y}, {filter}, true};
}

AxisLabels of_batch_norm(const Instruction& instruction) {
  AxisLabels labels = by_position(instruction, [](int axis) { return axis == 1; });
  std::ranges::replace(labels.inputs, Shape{kWhole}, Shape{1});
  std::ranges::replace(labels.outputs, Shape{kWhole}, Shape{1});
  return labels;
}

AxisLabels of_layer_norm(const Instruction& instruction) {
  const Shape x{0, kWhole};
  const Shape scale{kWhole};
  const Shape statistic{0};
  if (instruction.is(kLayerNorm)) return {{x, scale, scale}, {x, statistic, statistic}};
  return {{x, x, scale, statistic, statistic}, {x, scale, scale}, true};
}

// Dropout's draws are numbered through the whole tensor.
AxisLabels of_attention(const Instruction& instruction) {
  AxisLabels labels = leading(instruction, instruction.attributes.number("keep_prob") < 1 ? 0 : 2);
  for (int axis = 0; instruction.attributes.flag("masked") && axis < 2; ++axis) {
    if (instruction.inputs[3].shape()[axis] == 1) labels.inputs[3][axis] = kWhole;
  }
  return labels;
}

AxisLabels of_rows(const Instruction& instruction) {
  const bool gathers = instruction.is(kGatherRows);
  const int ids = gathers ? 1 : 0;
  const Shape table = axes_in_order(gathers ? instruction.inputs[0].rank() : instruction.types[0].shape.rank());
  Shape places;
  for (int axis = 0; axis < instruction.inputs[static_cast<size_t>(ids)].rank(); ++axis) {
    places.push_back(instruction.is(kAssignRows) ? kWhole : table.rank() + axis);
  }
  const Shape rows = places.followed_by(table.slice(1));
  if (gathers) return {{table, places}, {rows}, true, false, ids, 0};
  return {{places, rows}, {table}, true, false, ids, 0};
}

}  // namespace

bool is_pointwise(const Instruction& instruction) {
  return instruction.primitive->kind == PrimitiveKind::Elementwise ||
         is_any(instruction, kCopy, kIdentity, kStopGradient, kFullPrecision, kIntegerArithmetic, kMicroBatchMean);
}

AxisLabels label_axes(const Instruction& instruction) {
  if (is_pointwise(instruction)) {
    AxisLabels labels = leading(instruction, kMaxRank);
    labels.linear = is_any(instruction, kIdentity, kMicroBatchMean, primitive_of(Elementwise::Add));
    return labels;
  }
  if (instruction.is(kTranspose)) {
    return {{axes_in_order(instruction.inputs[0].rank())}, {instruction.attributes.list("permutation")}, false, true};
  }
  if (instruction.is(kReshape)) return of_reshape(instruction);
  if (is_any(instruction, kBroadcast, kSlice, kEmbed, kConcat, kMax)) return untouched(instruction);
  if (instruction.is(kSum)) return of_sum(instruction);
  if (instruction.is(kMatmul)) return of_matmul(instruction);
  if (is_any(instruction, kConv, kConvDataGradient, kConvFilterGradient)) return of_convolution(instruction);
  if (is_any(instruction, kMaxPool, kMaxPoolGradient, kAvgPool, kAvgPoolGradient)) return leading(instruction, 2);
  if (is_any(instruction, kBatchNorm, kBatchNormGradient)) return of_batch_norm(instruction);
  if (is_any(instruction, kLayerNorm, kLayerNormGradient)) return of_layer_norm(instruction);
  if (is_any(instruction, kAttention, kAttentionGradient)) return of_attention(instruction);
  if (is_any(instruction, kGatherRows, kScatterRows, kAssignRows)) return of_rows(instruction);
  if (instruction.is(kMergeRows)) return by_position(instruction, [](int axis) { return axis > 0; });
  if (is_any(instruction, kSoftmax, kSoftmaxGradient, kCrossEntropy, kCrossEntropyGradient)) {
    return leading(instruction, instruction.inputs.back().rank() - 1);
  }
  return leading(instruction, instruction.is(kSoftmaxTerms) ? instruction.inputs[0].rank() - 1 : 0);
}

}  // namespace hetu

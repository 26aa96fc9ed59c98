#include "primitives/tables/pair_products.h"

#include <algorithm>

#include "graph/axis_labels.h"
#include "primitives/along_axis.h"
#include "primitives/primitives.h"
#include "primitives/section.h"

namespace hetu {
namespace {

// Beyond these the general matmul is faster.
constexpr int64_t kMostPairedRows = 128;
constexpr int64_t kMostPairedWidth = 256;

Values by_matmul(const Values& inputs, const Attributes& attributes) {
  return {lower_triangle(matmul(inputs[0], swap_axes(inputs[0])), attributes.integer("offset"))};
}

Values gradient_by_matmul(const Values& inputs, const Attributes& attributes) {
  return {vector_jacobian_product(inputs[1], inputs[0], [&](Value x) { return by_matmul({x}, attributes).front(); })};
}

Values gradient_of_pairs(const Backward& op) {
  return {emit(kPairProductsGradient, {op.gradient, op[0]}, op[0].shape(), op.attributes)};
}

AxisLabels labels_of_pairs(const Instruction& instruction) { return leading_axes(instruction, 1); }

double pair_flops(const Instruction& instruction) {
  const Shape& x = instruction.inputs.back().shape();
  return static_cast<double>(x.elements() * x[1] * std::ssize(instruction.inputs));
}

}  // namespace

const Primitive kPairProducts{"pair_products", PrimitiveKind::Kernel, gradient_of_pairs, labels_of_pairs,
                              pair_flops,      PrecisionClass::Full,  kOutOfPlace,       {.decompose = by_matmul}};
const Primitive kPairProductsGradient{"pair_products_gradient",
                                      PrimitiveKind::Kernel,
                                      kNoGradientRule,
                                      labels_of_pairs,
                                      pair_flops,
                                      PrecisionClass::Full,
                                      kOutOfPlace,
                                      {.decompose = gradient_by_matmul}};

Value lower_triangle(Value x, int64_t offset) {
  const Shape batch = x.shape().slice(0, x.rank() - 2);
  const int64_t rows = x.shape()[batch.rank()];
  const int64_t columns = x.shape().back();
  offset = std::clamp(offset, -rows, columns);
  const Value places = iota(x.graph(), rows * columns);
  Values kept{slice_axis(places, 0, 0, 0)};
  for (int64_t row = std::max<int64_t>(-offset, 0); row < rows; ++row) {
    kept.push_back(slice_axis(places, 0, row * columns, std::min(row + offset + 1, columns)));
  }
  // With the batch last, each place is a row to gather.
  const Value picked = gather_rows(swap_axes(reshape(x, {batch.count(), rows * columns})), concat(kept, 0));
  return reshape(swap_axes(picked), batch.followed_by({picked.shape()[0]}));
}

Value pair_products_behind(Value x, int64_t offset) {
  if (!x.made_by(kMatmul) || x.rank() != 3 || x.dtype() != DType::Float32 || (offset != 0 && offset != -1)) return {};
  const Value rows = x.operand(0);
  const Shape& shape = rows.shape();
  if (!is_swap(x.operand(1)) || x.operand(1).operand(0) != rows || shape.elements() == 0 || shape[1] < 2 ||
      shape[1] > kMostPairedRows || shape[2] > kMostPairedWidth)
    return {};
  return emit(kPairProducts, {rows}, {shape[0], shape[1] * (shape[1] + 1) / 2 + offset * shape[1]},
              {{"offset", offset}});
}

}  // namespace hetu

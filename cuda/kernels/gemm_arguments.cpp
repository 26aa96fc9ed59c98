#include "kernels/gemm_arguments.h"

#include <algorithm>
#include <bit>

#include "core/memory_pool.h"

namespace hetu::gpu_kernels {
namespace {

/// The largest power of two that divides the view's address, and stays dividing it after any of `steps`.
uint32_t alignment_of(const View& view, int64_t steps = 0) {
  const auto bits = static_cast<uint64_t>(view.offset | steps) * size_of(view.dtype());
  return 1U << std::countr_zero(bits | kDeviceAlignment);
}

// Read column by column, row-major memory holds the transpose, which is just what the reversed product needs.
GemmArguments::Matrix column_major(const View& view, size_t argument) {
  const int last = view.shape().rank() - 1;
  const MatrixForm form = matrix_form(view).value_or(MatrixForm{});
  const int64_t batch_stride = matrix_distance(view).value_or(0);
  return {.argument = argument,
          .dtype = view.dtype(),
          .transposed = form.transposed,
          .rows = view.shape()[form.transposed ? last - 1 : last],
          .columns = view.shape()[form.transposed ? last : last - 1],
          .leading = form.leading,
          .batch_stride = batch_stride,
          .alignment = alignment_of(view, form.leading | batch_stride)};
}

bool is_row_major(const View& view) {
  const Shape& shape = view.shape();
  return has_layout(view, Layout::EvenMatrices) && !matrix_form(view)->transposed &&
         (shape.slice(0, shape.rank() - 2).elements() == 1 || matrix_distance(view) > 0);
}

GemmArguments::Addend addend_of(const View& addend) {
  using enum GemmArguments::Addend;
  if (is_row_major(addend)) return Matrix;
  View bias = addend;
  bias.strides = Shape::filled(addend.shape().rank(), 0);
  bias.strides[addend.shape().rank() - 1] = 1;
  return addend.coincides_with(bias) ? Bias : Copied;
}

GemmArguments::Matrix auxiliary_of(const View& view, size_t argument) {
  GemmArguments::Matrix matrix = column_major(view, argument);
  if (!is_row_major(view) || matrix.leading % 8 != 0 || matrix.alignment < 16) matrix.leading = 0;
  return matrix;
}

}  // namespace

GemmArguments::GemmArguments(const View& left, const View& right, const View& output)
    : a(column_major(right, 1)),
      b(column_major(left, 0)),
      d(column_major(output, 2)),
      c(d),
      inner(left.shape().back()),
      batch(output.elements() / (d.rows * d.columns)),
      vector_alignment(kDeviceAlignment) {
  constexpr int64_t kLongestBatch = 65535;
  const int64_t total = batch;
  batch = std::min(total, kLongestBatch);
  while (total % batch != 0) --batch;
  rounds = total / batch;
}

GemmArguments::GemmArguments(const KernelSpec& spec) : GemmArguments(spec.inputs[0], spec.inputs[1], spec.outputs[0]) {
  const size_t inputs = spec.inputs.size();
  const bool gated = spec.attributes.flag("gated");
  c.argument = d.argument = inputs;
  if (inputs > (gated ? 3 : 2)) {
    addend = addend_of(spec.inputs[2]);
    if (addend == Addend::Matrix) c = column_major(spec.inputs[2], 2);
    if (addend == Addend::Bias) vector_alignment = alignment_of(spec.inputs[2]);
  }
  if (spec.attributes.flag("relu")) activation = Activation::Relu;
  if (spec.attributes.has("gelu")) {
    activation = gated ? Activation::GeluGradient : Activation::Gelu;
    if (gated) auxiliary = auxiliary_of(spec.inputs.back(), inputs - 1);
    else if (spec.outputs.size() == 2) auxiliary = auxiliary_of(spec.outputs[1], inputs + 1);
  } else if (spec.outputs.size() == 2) {
    sums = spec.attributes.has("sums_a") ? Sums::OfB : Sums::OfA;
    vector_alignment = std::min(vector_alignment, alignment_of(spec.outputs[1]));
  }
}

}  // namespace hetu::gpu_kernels

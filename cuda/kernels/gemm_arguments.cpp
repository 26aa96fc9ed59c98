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
          .transposed = form.transposed,
          .rows = view.shape()[form.transposed ? last - 1 : last],
          .columns = view.shape()[form.transposed ? last : last - 1],
          .leading = form.leading,
          .batch_stride = batch_stride,
          .alignment = alignment_of(view, form.leading | batch_stride)};
}

GemmArguments::Addend addend_of(const View& addend, const View& output) {
  using enum GemmArguments::Addend;
  if (reading_of(addend, output) == Reading::Contiguous) return Matrix;
  View bias = addend;
  bias.strides = Shape::filled(addend.shape().rank(), 0);
  bias.strides[addend.shape().rank() - 1] = 1;
  return addend.coincides_with(bias) ? Bias : Copied;
}

}  // namespace

GemmArguments::GemmArguments(const KernelSpec& spec)
    : a(column_major(spec.inputs[1], 1)),
      b(column_major(spec.inputs[0], 0)),
      d(column_major(spec.outputs[0], spec.inputs.size())),
      inner(spec.inputs[0].shape().back()),
      batch(spec.outputs[0].elements() / (d.rows * d.columns)),
      relu(spec.attributes.flag("relu")) {
  constexpr int64_t kLongestBatch = 65535;
  const int64_t total = batch;
  batch = std::min(total, kLongestBatch);
  while (total % batch != 0) --batch;
  rounds = total / batch;
  if (spec.inputs.size() < 3) return;
  addend = addend_of(spec.inputs[2], spec.outputs[0]);
  addend_alignment = alignment_of(spec.inputs[2]);
}

}  // namespace hetu::gpu_kernels

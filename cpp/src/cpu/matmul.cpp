#include <algorithm>

#include "cpu/blas.h"
#include "cpu/kernels.h"

namespace hetu::cpu_kernels {
namespace {

// The multiplications that make it worth waking one more thread.
constexpr int64_t kProductGrain = 65536;

// Shares end on multiples of this, which suits BLAS's register tiles and the cache line.
constexpr int64_t kBorder = 16;

/// How many parts the batch, and each dimension of one product, is cut into.
struct Split {
  int batch = 1;
  int rows = 1;
  int columns = 1;
  int inner = 1;

  int parts() const { return batch * rows * columns * inner; }
};

Split choose_split(int64_t batch, ProductSize size, int threads) {
  const double work = static_cast<double>(batch * size.rows * size.columns) * static_cast<double>(size.inner + 8);
  const int parts = parts_for(static_cast<int64_t>(std::min(work, 1e18)), kProductGrain, threads);
  if (batch % parts == 0 || batch >= int64_t{4} * parts) return {.batch = parts};
  // A long inner dimension is cut, so that no thread reads all of an operand; the small results are added up.
  if (batch == 1 && size.inner >= int64_t{2} * parts * std::max(size.rows, size.columns)) return {.inner = parts};
  // Each thread packs its rows of one operand and its columns of the other.
  Split best{.rows = parts};
  const auto packed = [&](const Split& split) { return size.rows / split.rows + size.columns / split.columns; };
  for (int columns = 2; columns <= parts; ++columns) {
    const Split split{.rows = parts / columns, .columns = columns};
    if (parts % columns == 0 && packed(split) < packed(best)) best = split;
  }
  return best;
}

template <class T>
class MatmulKernel final : public Kernel {
 public:
  explicit MatmulKernel(const KernelSpec& spec)
      : routines_(simd::routines<T>()),
        last_(spec.outputs[0].shape().rank() - 1),
        size_{spec.outputs[0].shape()[last_ - 1], spec.outputs[0].shape()[last_], spec.inputs[0].shape()[last_]},
        batch_shape_(spec.outputs[0].shape().slice(0, last_ - 1)),
        a_form_(matrix_form(spec.inputs[0]).value_or(MatrixForm{})),
        b_form_(matrix_form(spec.inputs[1]).value_or(MatrixForm{})),
        split_(choose_split(batch_shape_.elements(), size_, spec.threads)),
        rectifies_(spec.attributes.flag("relu")),
        accumulates_(spec.inputs.size() == 3),
        copies_addend_(accumulates_ && !spec.inputs[2].coincides_with(spec.outputs[0])) {
    require_blas_sizes({size_.rows, size_.columns, size_.inner, a_form_.leading, b_form_.leading});
    for (const View& input : spec.inputs) strides_.push_back(input.strides);
    WorkspaceLayout layout;
    partial_ = layout.add<T>(size_.rows * size_.columns, split_.inner - 1);
    workspace_bytes = layout.bytes;
  }

  void launch(const Launch& launch) const override {
    parallel_parts(split_.parts(), [&](int part) { run(launch, part); });
    for (int part = 1; part < split_.inner; ++part) {
      routines_.add_to(launch.get<T>(strides_.size()), partial_.in(launch, part - 1), size_.rows * size_.columns);
    }
    if (split_.inner > 1) activate(launch.get<T>(strides_.size()), size_.rows, size_.columns);
  }

 private:
  void activate(T* c, int64_t rows, int64_t columns) const {
    if (!rectifies_) return;
    const bool whole_rows = columns == size_.columns;
    for (int64_t row = 0; row < (whole_rows ? 1 : rows); ++row, c += size_.columns) {
      const simd::Source<T> source{c, ~int64_t{0}};
      routines_.elementwise[static_cast<size_t>(Elementwise::Relu)](c, &source, whole_rows ? rows * columns : columns);
    }
  }

  const T* matrix(const Launch& launch, size_t input, int64_t number) const {
    const T* first = launch.get<T>(input);
    for (int axis = batch_shape_.rank() - 1; axis >= 0; number /= batch_shape_[axis--]) {
      first += number % batch_shape_[axis] * strides_[input][axis];
    }
    return first;
  }

  // At most one of the batch, the inner dimension, and the rows and columns together is split.
  void run(const Launch& launch, int part) const {
    const Range batch = share_of(batch_shape_.elements(), part % split_.batch, split_.batch);
    const Range inner = share_of(size_.inner, part % split_.inner, split_.inner, kBorder);
    const Range rows = share_of(size_.rows, part % split_.rows, split_.rows, kBorder / 2);
    const Range columns = share_of(size_.columns, part / split_.rows % split_.columns, split_.columns, kBorder);
    const bool is_partial = part % split_.inner > 0;
    for (int64_t number = batch.begin; number < batch.end; ++number) {
      T* c = is_partial ? partial_.in(launch, part - 1) : launch.get<T>(strides_.size());
      c += (number * size_.rows + rows.begin) * size_.columns + columns.begin;
      if (copies_addend_ && !is_partial) {
        const simd::Strides2d strides{strides_[2][last_ - 1], strides_[2][last_]};
        const T* addend = matrix(launch, 2, number) + rows.begin * strides.row + columns.begin * strides.column;
        routines_.copy_block(c, {size_.columns, 1}, addend, strides, {rows.size(), columns.size()});
      }
      gemm<T>({rows.size(), columns.size(), inner.size()},
              MatrixOperand<T>{matrix(launch, 0, number), a_form_}.from(rows.begin, inner.begin),
              MatrixOperand<T>{matrix(launch, 1, number), b_form_}.from(inner.begin, columns.begin), c, size_.columns,
              accumulates_ && !is_partial);
      if (split_.inner == 1) activate(c, rows.size(), columns.size());
    }
  }

  const simd::Routines<T>& routines_;
  int last_;
  ProductSize size_;
  Shape batch_shape_;
  MatrixForm a_form_;
  MatrixForm b_form_;
  Split split_;
  bool rectifies_;
  bool accumulates_;
  bool copies_addend_;
  std::vector<Shape> strides_;  // of each input
  WorkspaceLayout::Array<T> partial_;
};

}  // namespace

Prepared prepare_matmul(const KernelSpec& spec) {
  return for_dtype(spec, [&]<class T>(T) -> Prepared { return std::make_unique<MatmulKernel<T>>(spec); });
}

}  // namespace hetu::cpu_kernels

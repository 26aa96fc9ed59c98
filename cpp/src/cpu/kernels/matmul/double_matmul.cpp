#include "cpu/kernels/matmul/matmul.h"

namespace hetu::cpu_kernels {
namespace {

// Suits BLAS's register tiles and the cache line.
constexpr int64_t kTileColumns = 16;

class DoubleMatmul final : public Kernel {
 public:
  explicit DoubleMatmul(const KernelSpec& spec)
      : routines_(simd::routines<double>()),
        shares_(spec, kTileColumns, false),
        size_(shares_.size),
        output_(spec.inputs.size()),
        rectifies_(spec.attributes.flag("relu")),
        accumulates_(spec.inputs.size() == 3),
        copies_addend_(accumulates_ && !spec.inputs[2].coincides_with(spec.outputs[0])) {
    require_blas_sizes({size_.rows, size_.columns, size_.inner, shares_.a_form.leading, shares_.b_form.leading});
    WorkspaceLayout layout;
    partial_ = layout.add<double>(size_.rows * size_.columns, shares_.inner_parts() - 1);
    workspace_bytes = layout.bytes;
  }

  void launch(const Launch& launch) const override {
    parallel_parts(shares_.parts(), [&](int part) { run(launch, shares_.share(part)); });
    for (int part = 1; part < shares_.inner_parts(); ++part) {
      routines_.add_to(launch.get<double>(output_), partial_.in(launch, part - 1), size_.rows * size_.columns);
    }
    if (shares_.inner_parts() > 1) activate(launch.get<double>(output_), size_.rows, size_.columns);
  }

 private:
  void activate(double* c, int64_t rows, int64_t columns) const {
    for (int64_t row = 0; rectifies_ && row < rows; ++row, c += size_.columns) {
      for (int64_t i = 0; i < columns; ++i) c[i] = c[i] < 0 ? 0 : c[i];
    }
  }

  void run(const Launch& launch, const ProductShares::Share& share) const {
    const auto& [batch, rows, columns, inner, inner_part] = share;
    for (int64_t number = batch.begin; number < batch.end; ++number) {
      const auto matrix = [&](size_t input) { return launch.get<double>(input) + shares_.offset(input, number); };
      double* c = inner_part > 0 ? partial_.in(launch, inner_part - 1) : launch.get<double>(output_);
      c += (number * size_.rows + rows.begin) * size_.columns + columns.begin;
      if (copies_addend_ && inner_part == 0) {
        const simd::Strides2d strides = shares_.strides(2);
        routines_.copy_block(c, {size_.columns, 1},
                             matrix(2) + rows.begin * strides.row + columns.begin * strides.column, strides,
                             {rows.size(), columns.size()});
      }
      gemm<double>({rows.size(), columns.size(), inner.size()},
                   MatrixOperand<double>{matrix(0), shares_.a_form}.from(rows.begin, inner.begin),
                   MatrixOperand<double>{matrix(1), shares_.b_form}.from(inner.begin, columns.begin), c, size_.columns,
                   accumulates_ && inner_part == 0);
      if (shares_.inner_parts() == 1) activate(c, rows.size(), columns.size());
    }
  }

  const simd::Routines<double>& routines_;
  ProductShares shares_;
  ProductSize size_;
  size_t output_;
  bool rectifies_;
  bool accumulates_;
  bool copies_addend_;
  WorkspaceLayout::Array<double> partial_;
};

}  // namespace

Prepared prepare_double_matmul(const KernelSpec& spec) { return std::make_unique<DoubleMatmul>(spec); }

}  // namespace hetu::cpu_kernels

#include "cpu/kernels/matmul/matmul.h"

#include <algorithm>

#include "cpu/simd/matmul/gemm_routines.h"

namespace hetu::cpu_kernels {
namespace {

simd::Strided strided(const float* data, MatrixForm form) {
  return form.transposed ? simd::Strided{data, 1, form.leading} : simd::Strided{data, form.leading, 1};
}

simd::Strided from(simd::Strided matrix, int64_t row, int64_t column) {
  matrix.data += row * matrix.row + column * matrix.column;
  return matrix;
}

class FloatMatmul final : public Kernel {
 public:
  explicit FloatMatmul(const KernelSpec& spec)
      : routines_(simd::gemm_routines()),
        packed_(spec.attributes.flag("packed")),
        gated_(spec.attributes.flag("gated")),
        relu_(spec.attributes.flag("relu")),
        sums_b_(spec.outputs.size() == 2),
        output_(spec.inputs.size()),
        shares_(spec, routines_.tile_columns, packed_),
        size_(shares_.size),
        adding_parts_(parts_for(size_.rows * size_.columns * (shares_.inner_parts() - 1), kGrain, spec.threads)) {
    WorkspaceLayout layout;
    double any_sums = 0;
    const simd::Gemm whole{.rows = size_.rows,
                           .columns = size_.columns,
                           .inner = size_.inner,
                           .b = strided(nullptr, shares_.b_form),
                           .packed = packed_,
                           .b_sums = sums_b_ ? &any_sums : nullptr};
    scratch_ = layout.add<float>(routines_.scratch_size(whole), shares_.parts());
    partial_ = layout.add<float>(size_.rows * size_.columns, shares_.inner_parts() - 1);
    sums_ = layout.add<double>(sums_b_ ? size_.columns : 0, shares_.inner_parts());
    workspace_bytes = layout.bytes;
  }

  void launch(const Launch& launch) const override {
    parallel_parts(shares_.parts(), [&](int part) { run(launch, part); });
    if (shares_.inner_parts() > 1) {
      parallel_for(size_.rows, adding_parts_, [&](Range rows) { add_partial_results(launch, rows); });
    }
    for (int64_t column = 0; sums_b_ && column < size_.columns; ++column) {
      double sum = 0;
      for (int part = 0; part < shares_.inner_parts(); ++part) sum += sums_.in(launch, part)[column];
      launch.get<float>(output_ + 1)[column] = static_cast<float>(sum);
    }
  }

 private:
  /// For the result of matrix `number` from this row and column on.
  simd::Epilogue epilogue(const Launch& launch, int64_t number, int64_t row, int64_t column) const {
    simd::Epilogue epilogue{.relu = relu_};
    for (size_t input = 2; input < output_; ++input) {
      const simd::Strides2d strides = shares_.strides(input);
      const simd::Strided matrix{launch.get<float>(input) + shares_.offset(input, number), strides.row, strides.column};
      (gated_ && input + 1 == output_ ? epilogue.gate : epilogue.addends[input - 2]) = from(matrix, row, column);
    }
    return epilogue;
  }

  void run(const Launch& launch, int part) const {
    const auto [batch, rows, columns, inner, inner_part] = shares_.share(part);
    if (rows.size() == 0 || columns.size() == 0) return;
    simd::Gemm gemm{.rows = rows.size(),
                    .columns = columns.size(),
                    .inner = inner.size(),
                    .packed = packed_,
                    .c_row = size_.columns};
    if (sums_b_ && rows.begin == 0) {
      gemm.b_sums = sums_.in(launch, inner_part) + columns.begin;
      std::fill_n(gemm.b_sums, columns.size(), 0);
    }
    for (int64_t number = batch.begin; number < batch.end; ++number) {
      const float* b = launch.get<float>(1) + shares_.offset(1, number);
      gemm.a = from(strided(launch.get<float>(0) + shares_.offset(0, number), shares_.a_form), rows.begin, inner.begin);
      gemm.b = from(packed_ ? simd::Strided{b, routines_.tile_columns, size_.inner} : strided(b, shares_.b_form),
                    inner.begin, columns.begin);
      gemm.c = inner_part > 0 ? partial_.in(launch, inner_part - 1) : launch.get<float>(output_);
      gemm.c += (number * size_.rows + rows.begin) * size_.columns + columns.begin;
      if (inner_part == 0) gemm.epilogue = epilogue(launch, number, rows.begin, columns.begin);
      if (shares_.inner_parts() > 1) {
        gemm.epilogue.relu = false;
        gemm.epilogue.gate = {};
      }
      routines_.multiply(gemm, scratch_.in(launch, part));
    }
  }

  void add_partial_results(const Launch& launch, Range rows) const {
    const int64_t first = rows.begin * size_.columns;
    float* c = launch.get<float>(output_) + first;
    for (int part = 1; part < shares_.inner_parts(); ++part) {
      simd::Epilogue last = part + 1 == shares_.inner_parts() ? epilogue(launch, 0, rows.begin, 0) : simd::Epilogue{};
      last.addends[0] = {c, size_.columns, 1};
      last.addends[1] = {};
      routines_.finish(c, size_.columns, {partial_.in(launch, part - 1) + first, size_.columns, 1}, last, rows.size(),
                       size_.columns);
    }
  }

  const simd::GemmRoutines& routines_;
  bool packed_;
  bool gated_;
  bool relu_;
  bool sums_b_;
  size_t output_;
  ProductShares shares_;
  ProductSize size_;
  int adding_parts_;
  WorkspaceLayout::Array<float> scratch_;
  WorkspaceLayout::Array<float> partial_;
  WorkspaceLayout::Array<double> sums_;
};

}  // namespace

Prepared prepare_matmul(const KernelSpec& spec) {
  if (spec.outputs[0].dtype() == DType::Float64) return named("OpenBLAS", prepare_double_matmul(spec));
  return std::make_unique<FloatMatmul>(spec);
}

Prepared prepare_pack_matrix(const KernelSpec& spec) {
  const View& b = spec.inputs[0];
  return make_kernel([&routines = simd::gemm_routines(), form = matrix_form(b).value_or(MatrixForm{}),
                      inner = b.shape()[0], width = b.shape()[1],
                      parts = parts_for(b.elements(), kGrain, spec.threads)](const Launch& launch) {
    parallel_parts(parts, [&](int part) {
      const Range columns = share_of(width, part, parts, routines.tile_columns);
      routines.pack(launch.get<float>(1) + columns.begin * inner,
                    from(strided(launch.get<float>(0), form), 0, columns.begin), inner, columns.size());
    });
  });
}

}  // namespace hetu::cpu_kernels

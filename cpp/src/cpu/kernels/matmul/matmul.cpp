#include "cpu/kernels/matmul/matmul.h"

#include <algorithm>

#include "cpu/kernels/matmul/zero_rows.h"
#include "cpu/kernels/stored_arguments.h"
#include "cpu/simd/matmul/gemm_routines.h"
#include "primitives/fused_matmul.h"

namespace hetu::cpu_kernels {
namespace {

simd::Strided strided(DType dtype, MatrixForm form, int64_t next = 0) {
  return {nullptr, form.transposed ? 1 : form.leading, form.transposed ? form.leading : 1,
          StoredArguments::format_of(dtype), next};
}

/// Lets `matrix` start at this row and column of what lies `offset` elements after `data`.
template <class Pointer>
void place(simd::StridedMatrix<Pointer>& matrix, void* data, int64_t offset, int64_t row, int64_t column) {
  offset += row * matrix.row + column * matrix.column;
  matrix.data = static_cast<char*>(data) + offset * (matrix.format == simd::FloatFormat::Float32 ? 4 : 2);
}

class FloatMatmul final : public Kernel {
 public:
  explicit FloatMatmul(const KernelSpec& spec)
      : routines_(simd::gemm_routines()),
        gated_(spec.attributes.flag("gated")),
        sums_b_(spec.outputs.size() == 2),
        output_(spec.inputs.size()),
        shares_(spec, routines_.tile_columns, spec.attributes.flag("packed")),
        size_(shares_.size),
        adding_parts_(parts_for(size_.rows * size_.columns * (shares_.inner_parts() - 1), kGrain, spec.threads)),
        whole_(describe(spec)) {
    WorkspaceLayout layout;
    for (int part = 0; part < shares_.parts(); ++part) {
      scratch_.push_back(layout.add<float>(scratch_for_filled_rows(routines_, part_of(shares_.share(part)))));
    }
    const bool sums_apart = shares_.inner_parts() > 1 && whole_.c.format != simd::FloatFormat::Float32;
    partial_ = layout.add<float>(size_.rows * size_.columns, shares_.inner_parts() - (sums_apart ? 0 : 1));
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
  /// The strides and dtypes of the operands, but not where they lie.
  simd::Gemm describe(const KernelSpec& spec) const {
    const simd::FloatFormat precision = StoredArguments::format_of(rounding_of(spec.attributes));
    simd::Gemm gemm{.a = strided(spec.inputs[0].dtype(), shares_.a_form, shares_.next(0)),
                    .b = strided(spec.inputs[1].dtype(), shares_.b_form, shares_.next(1)),
                    .packed = spec.attributes.flag("packed"),
                    .c = {nullptr, size_.columns, 1, StoredArguments::format_of(spec.outputs[0].dtype()),
                          size_.rows * size_.columns},
                    .epilogue = {.relu = spec.attributes.flag("relu"), .precision = precision},
                    .sums_b = sums_b_,
                    .precision = precision};
    if (gemm.packed) gemm.b = {nullptr, routines_.tile_columns, spec.inputs[1].shape().back(), gemm.b.format};
    for (size_t input = 2; input < output_; ++input) {
      const simd::Strides2d strides = shares_.strides(input);
      operand(gemm.epilogue, input) = {nullptr, strides.row, strides.column,
                                       StoredArguments::format_of(spec.inputs[input].dtype()), shares_.next(input)};
    }
    return gemm;
  }

  simd::Strided& operand(simd::Epilogue& epilogue, size_t input) const {
    return gated_ && input + 1 == output_ ? epilogue.gate : epilogue.addends[input - 2];
  }

  /// For the result of matrix `number` from this row and column on.
  void place_operands(simd::Epilogue& epilogue, const Launch& launch, int64_t number, int64_t row,
                      int64_t column) const {
    for (size_t input = 2; input < output_; ++input) {
      place(operand(epilogue, input), launch.arguments[input], shares_.offset(input, number), row, column);
    }
  }

  simd::Gemm part_of(const ProductShares::Share& share) const {
    simd::Gemm gemm = whole_;
    gemm.rows = share.rows.size();
    gemm.columns = share.columns.size();
    gemm.inner = share.inner.size();
    gemm.sums_b = sums_b_ && share.rows.begin == 0;
    if (shares_.inner_parts() > 1) gemm.c.format = simd::FloatFormat::Float32;
    return gemm;
  }

  /// Where an inner part leaves its terms. The first uses the output if it can.
  void* result_of(const Launch& launch, int inner_part) const {
    const bool in_output = shares_.inner_parts() == 1 || whole_.c.format == simd::FloatFormat::Float32;
    if (in_output && inner_part == 0) return launch.arguments[output_];
    return partial_.in(launch, inner_part - (in_output ? 1 : 0));
  }

  void run(const Launch& launch, int part) const {
    const ProductShares::Share share = shares_.share(part);
    const auto& [batch, rows, columns, inner, inner_part] = share;
    if (rows.size() == 0 || columns.size() == 0) return;
    simd::Gemm gemm = part_of(share);
    if (gemm.sums_b) {
      gemm.b_sums = sums_.in(launch, inner_part) + columns.begin;
      std::fill_n(gemm.b_sums, columns.size(), 0);
    }
    for (int64_t number = batch.begin; number < batch.end; number += gemm.count) {
      gemm.count = std::min(shares_.even_run(number), batch.end - number);
      place(gemm.a, launch.arguments[0], shares_.offset(0, number), rows.begin, inner.begin);
      place(gemm.b, launch.arguments[1], shares_.offset(1, number), inner.begin, columns.begin);
      place(gemm.c, result_of(launch, inner_part), number * gemm.c.next, rows.begin, columns.begin);
      if (inner_part == 0) place_operands(gemm.epilogue, launch, number, rows.begin, columns.begin);
      if (shares_.inner_parts() > 1) gemm.epilogue = {{gemm.epilogue.addends[0], gemm.epilogue.addends[1]}};
      multiply_filled_rows(routines_, gemm, scratch_[static_cast<size_t>(part)].in(launch));
    }
  }

  void add_partial_results(const Launch& launch, Range rows) const {
    const auto terms = [&](int part) {
      return static_cast<float*>(result_of(launch, part)) + rows.begin * size_.columns;
    };
    for (int part = 1; part < shares_.inner_parts(); ++part) {
      simd::StridedResult c{terms(0), size_.columns, 1};
      simd::Epilogue epilogue;
      if (part + 1 == shares_.inner_parts()) {
        place(c = whole_.c, launch.arguments[output_], 0, rows.begin, 0);
        place_operands(epilogue = whole_.epilogue, launch, 0, rows.begin, 0);
      }
      epilogue.addends[0] = {terms(0), size_.columns, 1};
      epilogue.addends[1] = {};
      routines_.finish(c, {terms(part), size_.columns, 1}, epilogue, rows.size(), size_.columns);
    }
  }

  const simd::GemmRoutines& routines_;
  bool gated_;
  bool sums_b_;
  size_t output_;
  ProductShares shares_;
  ProductSize size_;
  int adding_parts_;
  simd::Gemm whole_;
  std::vector<WorkspaceLayout::Array<float>> scratch_;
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
  const View& packed = spec.outputs[0];
  const simd::GemmRoutines& routines = simd::gemm_routines();
  return make_kernel([&routines, source = strided(b.dtype(), matrix_form(b).value_or(MatrixForm{})),
                      panels = simd::StridedResult{nullptr, routines.tile_columns, packed.shape()[1],
                                                   StoredArguments::format_of(packed.dtype())},
                      inner = b.shape()[0], width = b.shape()[1],
                      precision = StoredArguments::format_of(rounding_of(spec.attributes)),
                      parts = parts_for(b.elements(), kGrain, spec.threads)](const Launch& launch) {
    parallel_parts(parts, [&](int part) {
      const Range columns = share_of(width, part, parts, routines.tile_columns);
      simd::Strided from = source;
      simd::StridedResult to = panels;
      place(from, launch.arguments[0], 0, 0, columns.begin);
      place(to, launch.arguments[1], 0, 0, columns.begin);
      routines.pack(to, from, inner, columns.size(), precision);
    });
  });
}

}  // namespace hetu::cpu_kernels

// Layer norm and RMS norm. The latter has no bias and no mean among its operands.
#include "cpu/kernels/normalization/normalization_kernels.h"
#include "cpu/kernels/normalization/stored_operand.h"
#include "cpu/simd/normalization/norm_routines.h"

namespace hetu::cpu_kernels {
namespace {

/// Finds what the routines need to know of a norm among the arguments, in which the scale follows x.
template <class T>
struct NormArguments {
  NormArguments(const KernelSpec& spec, size_t x, size_t first_statistic)
      : x(StoredOperand<T>::input(spec, x)),
        scale(x + 1),
        first_statistic(first_statistic),
        centers(spec.outputs.size() == 3),
        rows(spec.inputs[x].shape().slice(0, spec.inputs[x].shape().rank() - 1).elements()),
        width(spec.inputs[x].shape().back()),
        eps(spec.attributes.number("eps")) {}

  simd::RowNorm<T> from_row(const Launch& launch, int64_t row) const {
    T* first = launch.get<T>(first_statistic) + row;
    return {x.at(launch, row * width), launch.get<T>(scale), centers ? first : nullptr,
            centers ? launch.get<T>(first_statistic + 1) + row : first, eps};
  }

  StoredOperand<T> x;
  size_t scale;
  size_t first_statistic;
  bool centers;
  int64_t rows;
  int64_t width;
  double eps;
};

template <class T>
Prepared row_norm(const KernelSpec& spec) {
  const NormArguments<T> norm(spec, 0, spec.inputs.size() + 1);
  const auto y = StoredOperand<T>::first_output(spec);
  const int parts = parts_for(norm.rows * norm.width, kGrain, spec.threads);
  return make_kernel([=, &routines = simd::norm_routines<T>()](const Launch& launch) {
    parallel_for(norm.rows, parts, [&](Range rows) {
      routines.forward(y.at(launch, rows.begin * norm.width), norm.from_row(launch, rows.begin),
                       norm.centers ? launch.get<T>(2) : nullptr, {rows.size(), norm.width});
    });
  });
}

/// The gradients of the parameters have as many outputs as the statistics have inputs. An addend may follow those.
template <class T>
Prepared row_norm_gradient(const KernelSpec& spec) {
  constexpr int64_t kFewestOfPart = 8;  // rows, or its own sums would cost more than they do
  const NormArguments<T> norm(spec, 1, 3);
  const auto g = StoredOperand<T>::input(spec, 0);
  const auto addend = StoredOperand<T>::input(spec, spec.outputs.size() + 2);
  const auto dx = StoredOperand<T>::first_output(spec);
  const size_t of_scale = spec.inputs.size() + 1;
  const int64_t width = norm.width;
  const int parts = parts_for(norm.rows, kFewestOfPart, parts_for(norm.rows * width, kGrain, spec.threads));
  const int summing_parts = parts_for(parts * width, kGrain, parts);
  WorkspaceLayout layout;
  const auto sums = layout.add<double>(2 * width, parts);
  const auto scratch = layout.add<T>(2 * (width + simd::kMaxVectorBytes / int64_t{sizeof(T)}), parts);
  const auto body = [=, &routines = simd::norm_routines<T>()](const Launch& launch) {
    parallel_parts(parts, [&](int part) {
      const Range rows = share_of(norm.rows, part, parts);
      const int64_t place = rows.begin * width;
      std::fill_n(sums.in(launch, part), 2 * width, 0);
      routines.gradient(dx.at(launch, place), sums.in(launch, part), scratch.in(launch, part), g.at(launch, place),
                        addend.at(launch, place), norm.from_row(launch, rows.begin), {rows.size(), width});
    });
    parallel_for(width, summing_parts, [&](Range columns) {
      for (int which = 0; which < (norm.centers ? 2 : 1); ++which) {
        double* totals = sums.in(launch) + which * width;
        for (int part = 1; part < parts; ++part) {
          const double* more = sums.in(launch, part) + which * width;
          for (int64_t c = columns.begin; c < columns.end; ++c) totals[c] += more[c];
        }
        T* result = launch.get<T>(of_scale + static_cast<size_t>(which));
        for (int64_t c = columns.begin; c < columns.end; ++c) result[c] = static_cast<T>(totals[c]);
      }
    });
  };
  return make_kernel(body, layout.bytes);
}

}  // namespace

Prepared prepare_row_norm(const KernelSpec& spec) {
  return for_stored_operands(spec, spec.inputs.subspan(1), [&]<class T>(T) { return row_norm<T>(spec); });
}

Prepared prepare_row_norm_gradient(const KernelSpec& spec) {
  return for_stored_operands(spec, spec.inputs.subspan(2, spec.outputs.size()),
                             [&]<class T>(T) { return row_norm_gradient<T>(spec); });
}

}  // namespace hetu::cpu_kernels

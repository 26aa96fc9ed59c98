#include <cmath>

#include "cpu/column_sums.h"

namespace hetu::cpu_kernels {
namespace {

/// The first input as a matrix with one column for each element of `parameter`, and how its rows are shared out.
struct Matrix {
  Matrix(const KernelSpec& spec, const View& parameter, int64_t rows)
      : rows(rows), width(parameter.elements()), parts(parts_for(rows * width, kGrain, spec.threads)) {}

  template <class T>
  T* from_row(T* first, Range range) const {
    return first + range.begin * width;
  }

  simd::Rows size_of(Range range) const { return {range.size(), width}; }

  int64_t rows;
  int64_t width;
  int parts;
};

// A channels-last batch is a matrix with a column for each channel. It is never empty.
Matrix batch_matrix(const KernelSpec& spec, const View& scale) {
  return {spec, scale, spec.inputs[0].elements() / scale.elements()};
}

template <class T>
Prepared batch_norm(const KernelSpec& spec) {
  const Matrix m = batch_matrix(spec, spec.inputs[1]);
  WorkspaceLayout layout;
  const ColumnSums partial(layout, m.rows, 2 * m.width, m.parts);
  const auto factor_array = layout.add<T>(3 * m.width);
  const auto body = [=, &routines = simd::routines<T>(), eps = spec.attributes.number("eps")](const Launch& launch) {
    const T* x = launch.get<T>(0);
    T* factors = factor_array.in(launch);
    const auto count = static_cast<double>(m.rows);
    const double* sums = partial.run(launch, [&](double* to, Range rows) {
      routines.sum_columns(to, m.from_row(x, rows), m.width, m.size_of(rows));
    });
    for (int64_t c = 0; c < m.width; ++c) factors[c] = static_cast<T>(sums[c] / count);
    // The second pass sums distances from that first mean, and corrects it.
    sums = partial.run(launch, [&](double* to, Range rows) {
      routines.column_moments(to, m.from_row(x, rows), factors, nullptr, m.size_of(rows));
    });
    for (int64_t c = 0; c < m.width; ++c) {
      const double shift = sums[c] / count;
      const double variance = std::max(sums[m.width + c] / count - shift * shift, 0.0);
      const double slope = launch.get<T>(1)[c] / std::sqrt(variance + eps);
      launch.get<T>(4)[c] = static_cast<T>(factors[c] + shift);
      launch.get<T>(5)[c] = static_cast<T>(variance);
      factors[m.width + c] = static_cast<T>(slope);
      factors[2 * m.width + c] = static_cast<T>(launch.get<T>(2)[c] - shift * slope);
    }
    parallel_for(m.rows, m.parts, [&](Range rows) {
      routines.column_affine(m.from_row(launch.get<T>(3), rows), m.from_row(x, rows), nullptr, factors,
                             m.size_of(rows));
    });
  };
  return make_kernel(body, layout.bytes);
}

template <class T>
Prepared batch_norm_gradient(const KernelSpec& spec) {
  const Matrix m = batch_matrix(spec, spec.inputs[2]);
  WorkspaceLayout layout;
  const ColumnSums partial(layout, m.rows, 2 * m.width, m.parts);
  const auto factor_array = layout.add<T>(4 * m.width);
  const auto body = [=, &routines = simd::routines<T>(), eps = spec.attributes.number("eps")](const Launch& launch) {
    const T* g = launch.get<T>(0);
    const T* x = launch.get<T>(1);
    const T* mean = launch.get<T>(3);
    T* factors = factor_array.in(launch);
    const double* sums = partial.run(launch, [&](double* to, Range rows) {
      routines.column_moments(to, m.from_row(x, rows), mean, m.from_row(g, rows), m.size_of(rows));
    });
    const auto count = static_cast<double>(m.rows);
    for (int64_t c = 0; c < m.width; ++c) {
      const double inverse = 1 / std::sqrt(launch.get<T>(4)[c] + eps);
      const double slope = launch.get<T>(2)[c] * inverse;
      const double scale_gradient = sums[m.width + c] * inverse;
      launch.get<T>(6)[c] = static_cast<T>(scale_gradient);
      launch.get<T>(7)[c] = static_cast<T>(sums[c]);
      factors[c] = mean[c];
      factors[m.width + c] = static_cast<T>(-slope * inverse * scale_gradient / count);
      factors[2 * m.width + c] = static_cast<T>(-slope * sums[c] / count);
      factors[3 * m.width + c] = static_cast<T>(slope);
    }
    parallel_for(m.rows, m.parts, [&](Range rows) {
      routines.column_affine(m.from_row(launch.get<T>(5), rows), m.from_row(x, rows), m.from_row(g, rows), factors,
                             m.size_of(rows));
    });
  };
  return make_kernel(body, layout.bytes);
}

template <class T>
Prepared layer_norm(const KernelSpec& spec) {
  const Matrix m(spec, spec.inputs[1], spec.inputs[0].shape()[0]);
  return make_kernel([=, &routines = simd::routines<T>(), eps = spec.attributes.number("eps")](const Launch& launch) {
    parallel_for(m.rows, m.parts, [&](Range rows) {
      routines.layer_norm(m.from_row(launch.get<T>(3), rows), launch.get<T>(4) + rows.begin,
                          launch.get<T>(5) + rows.begin, m.from_row(launch.get<T>(0), rows), launch.get<T>(1),
                          launch.get<T>(2), eps, m.size_of(rows));
    });
  });
}

template <class T>
Prepared layer_norm_gradient(const KernelSpec& spec) {
  const Matrix m(spec, spec.inputs[2], spec.inputs[0].shape()[0]);
  WorkspaceLayout layout;
  const ColumnSums partial(layout, m.rows, 2 * m.width, m.parts);
  const auto scratch = layout.add<T>(m.rows);
  const auto body = [=, &routines = simd::routines<T>(), eps = spec.attributes.number("eps")](const Launch& launch) {
    const double* sums = partial.run(launch, [&](double* to, Range rows) {
      routines.layer_norm_gradient(m.from_row(launch.get<T>(5), rows), to, scratch.in(launch) + rows.begin,
                                   m.from_row(launch.get<T>(0), rows), m.from_row(launch.get<T>(1), rows),
                                   launch.get<T>(2), launch.get<T>(3) + rows.begin, launch.get<T>(4) + rows.begin, eps,
                                   m.size_of(rows));
    });
    for (int64_t c = 0; c < m.width; ++c) {
      launch.get<T>(6)[c] = static_cast<T>(sums[c]);
      launch.get<T>(7)[c] = static_cast<T>(sums[m.width + c]);
    }
  };
  return make_kernel(body, layout.bytes);
}

}  // namespace

Prepared prepare_batch_norm(const KernelSpec& spec) {
  return for_dtype(spec, [&]<class T>(T) { return batch_norm<T>(spec); });
}

Prepared prepare_batch_norm_gradient(const KernelSpec& spec) {
  return for_dtype(spec, [&]<class T>(T) { return batch_norm_gradient<T>(spec); });
}

Prepared prepare_layer_norm(const KernelSpec& spec) {
  return for_dtype(spec, [&]<class T>(T) { return layer_norm<T>(spec); });
}

Prepared prepare_layer_norm_gradient(const KernelSpec& spec) {
  return for_dtype(spec, [&]<class T>(T) { return layer_norm_gradient<T>(spec); });
}

}  // namespace hetu::cpu_kernels

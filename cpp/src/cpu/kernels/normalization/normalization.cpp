#include <cmath>

#include "cpu/column_sums.h"
#include "cpu/kernels/normalization/normalization_kernels.h"
#include "cpu/simd/normalization/norm_routines.h"
#include "cpu/simd/normalization/normalise_routines.h"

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

/// From the arguments (x, scale, bias) of a batch norm to its last two, the mean and the variance.
template <class T>
class BatchStatistics {
 public:
  BatchStatistics(const KernelSpec& spec, WorkspaceLayout& layout)
      : routines_(simd::norm_routines<T>()),
        m_(batch_matrix(spec, spec.inputs[1])),
        partial_(layout, m_.rows, 2 * m_.width, m_.parts),
        sample_sums_(layout.add<double>(m_.width)),
        eps_(spec.attributes.number("eps")) {}

  /// Also writes the centers, slopes and offsets that normalise x.
  void run(const Launch& launch, T* factors) const {
    const T* x = launch.get<T>(0);
    const auto count = static_cast<double>(m_.rows);
    const auto moments = [&] {
      return partial_.run(launch, [&](double* to, Range rows) {
        routines_.column_moments(to, m_.from_row(x, rows), factors, nullptr, m_.size_of(rows));
      });
    };
    // Squares of distances lose nothing to cancellation if their center is near the mean. That of a sample nearly
    // always is, which saves a pass.
    sample_mean(launch, factors);
    const double* sums = moments();
    bool near = true;
    for (int64_t c = 0; c < m_.width; ++c) near &= 4 * sums[c] * sums[c] <= count * sums[m_.width + c];
    if (!near) {
      for (int64_t c = 0; c < m_.width; ++c) factors[c] = static_cast<T>(factors[c] + sums[c] / count);
      sums = moments();
    }
    for (int64_t c = 0; c < m_.width; ++c) {
      const double shift = sums[c] / count;
      const double variance = std::max(sums[m_.width + c] / count - shift * shift, 0.0);
      const double slope = launch.get<T>(1)[c] / std::sqrt(variance + eps_);
      launch.get<T>(4)[c] = static_cast<T>(factors[c] + shift);
      launch.get<T>(5)[c] = static_cast<T>(variance);
      factors[m_.width + c] = static_cast<T>(slope);
      factors[2 * m_.width + c] = static_cast<T>(launch.get<T>(2)[c] - shift * slope);
    }
  }

 private:
  void sample_mean(const Launch& launch, T* mean) const {
    constexpr int64_t kSample = 127;  // a prime, so that its rows are not the same pixel of each image
    const int64_t step = m_.rows / kSample | 1;
    const int64_t rows = std::min(kSample, ceil_div(m_.rows, step));
    double* sums = sample_sums_.in(launch);
    std::fill_n(sums, m_.width, 0);
    simd::routines<T>().sum_columns(sums, launch.get<T>(0), step * m_.width, {rows, m_.width});
    for (int64_t c = 0; c < m_.width; ++c) mean[c] = static_cast<T>(sums[c] / static_cast<double>(rows));
  }

  const simd::NormRoutines<T>& routines_;
  Matrix m_;
  ColumnSums partial_;
  WorkspaceLayout::Array<double> sample_sums_;
  double eps_;
};

template <class T>
Prepared batch_norm(const KernelSpec& spec) {
  const Matrix m = batch_matrix(spec, spec.inputs[1]);
  WorkspaceLayout layout;
  const BatchStatistics<T> statistics(spec, layout);
  const auto factor_array = layout.add<T>(3 * m.width);
  const auto body = [=, &routines = simd::norm_routines<T>()](const Launch& launch) {
    T* factors = factor_array.in(launch);
    statistics.run(launch, factors);
    parallel_for(m.rows, m.parts, [&](Range rows) {
      routines.column_affine(m.from_row(launch.get<T>(3), rows), m.from_row(launch.get<T>(0), rows), nullptr, factors,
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
  const auto body = [=, &routines = simd::norm_routines<T>(),
                     eps = spec.attributes.number("eps")](const Launch& launch) {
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
  return make_kernel(
      [=, &routines = simd::norm_routines<T>(), eps = spec.attributes.number("eps")](const Launch& launch) {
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
  const auto body = [=, &routines = simd::norm_routines<T>(),
                     eps = spec.attributes.number("eps")](const Launch& launch) {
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

Prepared prepare_batch_statistics(const KernelSpec& spec) {
  WorkspaceLayout layout;
  const BatchStatistics<float> statistics(spec, layout);
  return make_kernel([=](const Launch& launch) { statistics.run(launch, launch.get<float>(3)); }, layout.bytes);
}

Prepared prepare_normalise(const KernelSpec& spec) {
  const int64_t width = spec.inputs[0].shape()[1];
  const int64_t count = spec.inputs[0].elements() / width;
  const int parts = parts_for(count * width, kGrain, spec.threads);
  const size_t inputs = spec.inputs.size();
  return make_kernel(
      [=, &routines = simd::normalise_routines(), relu = spec.attributes.flag("relu")](const Launch& launch) {
    parallel_for(count, parts, [&](Range rows) {
      const auto from_row = [&](size_t argument) { return launch.get<float>(argument) + rows.begin * width; };
      routines.normalise(from_row(inputs), from_row(0), launch.get<float>(1), inputs == 3 ? from_row(2) : nullptr, relu,
                         rows.size(), width);
    });
  });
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

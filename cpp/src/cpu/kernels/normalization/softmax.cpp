#include "cpu/kernels/normalization/normalization_kernels.h"
#include "cpu/simd/normalization/softmax_routines.h"

namespace hetu::cpu_kernels {
namespace {

/// A kernel that shares out the rows of `logits`, and calls `body(routines, row, scalar, rows)` for each share.
/// `row(i)` is the share's part of argument `i`, and `scalar(i)` that of an argument with one number a row.
template <class Body>
Prepared over_rows(const KernelSpec& spec, const View& logits, const Body& body) {
  const int64_t width = logits.shape().back();
  const int64_t rows = logits.shape().slice(0, logits.shape().rank() - 1).elements();
  const int parts = parts_for(logits.elements(), kGrain / 4, spec.threads);
  return for_dtype(spec, [&]<class T>(T) {
    return make_kernel([=, &routines = simd::softmax_routines<T>()](const Launch& launch) {
      parallel_for(rows, parts, [&](Range range) {
        body(routines, [&](size_t i) { return launch.get<T>(i) + range.begin * width; },
             [&](size_t i) { return launch.get<T>(i) + range.begin; }, simd::Rows{range.size(), width});
      });
    });
  });
}

}  // namespace

Prepared prepare_softmax(const KernelSpec& spec) {
  return over_rows(spec, spec.inputs[0], [](const auto& routines, auto row, auto /*scalar*/, simd::Rows rows) {
    routines.softmax(row(1), row(0), rows);
  });
}

Prepared prepare_softmax_gradient(const KernelSpec& spec) {
  return over_rows(spec, spec.inputs[0], [](const auto& routines, auto row, auto /*scalar*/, simd::Rows rows) {
    routines.softmax_gradient(row(2), row(0), row(1), rows);
  });
}

Prepared prepare_cross_entropy(const KernelSpec& spec) {
  return over_rows(spec, spec.inputs[0], [](const auto& routines, auto row, auto scalar, simd::Rows rows) {
    routines.cross_entropy(scalar(2), row(0), row(1), rows);
  });
}

Prepared prepare_cross_entropy_gradient(const KernelSpec& spec) {
  return over_rows(spec, spec.inputs[1], [](const auto& routines, auto row, auto scalar, simd::Rows rows) {
    routines.cross_entropy_gradient(row(3), scalar(0), row(1), row(2), rows);
  });
}

}  // namespace hetu::cpu_kernels

#include "cpu/kernels.h"
#include "hetu/core/sparse.h"

namespace hetu::cpu_kernels {

Prepared prepare_csr_matmul(const KernelSpec& spec) {
  const int64_t rows = spec.outputs[0].shape()[0];
  const int64_t width = spec.outputs[0].shape()[1];
  const int parts = parts_for(rows * (width + 8), kGrain / 4, spec.threads);
  return for_dtype(spec, [&]<class T>(T) {
    const simd::Routines<T>& routines = simd::routines<T>();
    const auto product = spec.attributes.flag("transposed") ? routines.csr_transposed_product : routines.csr_product;
    return make_kernel([=](const Launch& launch) {
      const CsrMatrix& matrix = *launch.get<CsrMatrix>(0);
      const simd::Csr csr{static_cast<const int32_t*>(matrix.row_starts.data()),
                          static_cast<const int32_t*>(matrix.column_indices.data()), matrix.values.data(),
                          matrix.values.dtype() == DType::Float64, matrix.rows};
      parallel_for(rows, parts, [&](Range range) {
        product(launch.get<T>(2), csr, launch.get<T>(1), width, {range.begin, range.end});
      });
    });
  });
}

}  // namespace hetu::cpu_kernels

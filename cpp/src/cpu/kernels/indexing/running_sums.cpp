#include <algorithm>

#include "cpu/kernels/indexing/indexing_kernels.h"
#include "cpu/simd/indexing/order_routines.h"

namespace hetu::cpu_kernels {
namespace {

template <class T>
Prepared running_sums(const KernelSpec& spec, const simd::CumsumRoutines<T>& routines) {
  constexpr int64_t kLeastStrip = 64;
  constexpr int64_t kMostStrip = 1024;  // neighbouring lines that are summed side by side
  const int64_t outer = spec.inputs[0].shape()[0];
  const int64_t extent = spec.inputs[0].shape()[1];
  const int64_t inner = spec.inputs[0].shape()[2];
  const bool reverse = spec.attributes.flag("reverse");
  const int parts =
      parts_for(outer * extent * inner, std::max(2 * kGrain, extent * std::min(inner, kLeastStrip)), spec.threads);
  if (inner == 1) {
    return make_kernel([=, &routines](const Launch& launch) {
      parallel_for(outer, parts, [&](Range own) {
        const int64_t first = own.begin * extent;
        const auto run = reverse ? routines.rows_backwards : routines.rows;
        run(launch.get<T>(1) + first, launch.get<T>(0) + first, {own.size(), extent});
      });
    });
  }
  const int64_t units = ceil_div(inner, kLeastStrip);
  return make_kernel([=, &routines](const Launch& launch) {
    parallel_for(outer * units, parts, [&](Range own) {
      double sums[kMostStrip];
      for (int64_t unit = own.begin; unit < own.end;) {
        const int64_t column = unit % units * kLeastStrip;
        const int64_t width = std::min({inner - column, (own.end - unit) * kLeastStrip, int64_t{kMostStrip}});
        const int64_t first = (unit / units * extent + (reverse ? extent - 1 : 0)) * inner + column;
        routines.columns(launch.get<T>(1) + first, launch.get<T>(0) + first, {extent, width}, reverse ? -inner : inner,
                         sums);
        unit += ceil_div(width, kLeastStrip);
      }
    });
  });
}

}  // namespace

Prepared prepare_cumsum(const KernelSpec& spec) {
  const simd::OrderRoutines& routines = simd::order_routines();
  return spec.outputs[0].dtype() == DType::Float64 ? running_sums(spec, routines.double_cumsum)
                                                   : running_sums(spec, routines.float_cumsum);
}

}  // namespace hetu::cpu_kernels

// Sorting, and running sums.
#include "primitives/ordering.h"

#include <algorithm>

#include "cpu/kernels/indexing/indexing_kernels.h"

namespace hetu::cpu_kernels {
namespace {

struct Keyed {
  uint64_t key;
  int64_t index;

  bool operator<(const Keyed& other) const { return key != other.key ? key < other.key : index < other.index; }
};

template <class T>
Prepared argsort(const KernelSpec& spec) {
  const int64_t lines = spec.inputs[0].shape()[0];
  const int64_t extent = spec.inputs[0].shape()[1];
  const int64_t count = spec.outputs[0].shape()[1];
  const bool descending = spec.attributes.flag("descending");
  const int parts = parts_for(lines * extent, std::max(kGrain / 8, extent), spec.threads);
  WorkspaceLayout layout;
  const auto entries = layout.add<Keyed>(extent, parts);
  const auto body = [=](const Launch& launch) {
    parallel_parts(parts, [&](int part) {
      Keyed* line = entries.in(launch, part);
      const Range range = share_of(lines, part, parts);
      for (int64_t row = range.begin; row < range.end; ++row) {
        for (int64_t i = 0; i < extent; ++i) line[i] = {sort_key(launch.get<T>(0)[row * extent + i], descending), i};
        if (count * 4 <= extent) std::partial_sort(line, line + count, line + extent);
        else std::sort(line, line + extent);
        for (int64_t i = 0; i < count; ++i) launch.get<int64_t>(1)[row * count + i] = line[i].index;
      }
    });
  };
  return make_kernel(body, layout.bytes);
}

}  // namespace

Prepared prepare_argsort(const KernelSpec& spec) {
  return spec.inputs[0].dtype() == DType::Float64 ? argsort<double>(spec) : argsort<int64_t>(spec);
}

Prepared prepare_cumsum(const KernelSpec& spec) {
  constexpr int64_t kStrip = 64;  // neighbouring lines that are summed side by side
  const int64_t extent = spec.inputs[0].shape()[1];
  const int64_t inner = spec.inputs[0].shape()[2];
  const int64_t strips = ceil_div(inner, kStrip);
  const int64_t tasks = spec.inputs[0].shape()[0] * strips;
  const bool reverse = spec.attributes.flag("reverse");
  const int parts =
      parts_for(spec.inputs[0].elements(), std::max(kGrain, extent * std::min(inner, kStrip)), spec.threads);
  return for_dtype(spec, [&]<class T>(T) {
    return make_kernel([=](const Launch& launch) {
      parallel_for(tasks, parts, [&](Range range) {
        for (int64_t task = range.begin; task < range.end; ++task) {
          const int64_t first = task % strips * kStrip;
          const int64_t width = std::min(inner - first, int64_t{kStrip});
          double sums[kStrip];
          std::fill_n(sums, width, 0.0);
          for (int64_t step = 0; step < extent; ++step) {
            const int64_t place = (task / strips * extent + (reverse ? extent - 1 - step : step)) * inner + first;
            for (int64_t i = 0; i < width; ++i) {
              sums[i] += launch.get<T>(0)[place + i];
              launch.get<T>(1)[place + i] = static_cast<T>(sums[i]);
            }
          }
        }
      });
    });
  });
}

}  // namespace hetu::cpu_kernels

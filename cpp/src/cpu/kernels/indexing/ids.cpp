// Kernels that make and check ids.
#include <algorithm>
#include <numeric>

#include "core/convert.h"
#include "cpu/kernels/indexing/indexing_kernels.h"
#include "primitives/embedding.h"

namespace hetu::cpu_kernels {

Prepared prepare_check_ids(const KernelSpec& spec) {
  const int64_t count = spec.inputs[0].elements();
  const auto limit = static_cast<uint64_t>(spec.attributes.integer("rows"));
  const bool ignores = spec.attributes.flag("ignores");
  const int64_t ignored = spec.attributes.integer("ignored");
  return make_kernel([=, convert = converter(DType::Int64, spec.inputs[0].dtype())](const Launch& launch) {
    const std::span ids(launch.get<int64_t>(1), static_cast<size_t>(count));
    convert(ids.data(), 1, launch.arguments[0], 1, count);
    // Nearly always all are in range. Then neither they nor their distances to the last row have a sign bit.
    uint64_t signs = 0;
#pragma omp simd reduction(| : signs)
    for (int64_t i = 0; i < count; ++i) {
      const auto id = launch.get<uint64_t>(1)[i];
      signs |= id | (limit - 1 - id);
    }
    if (!ignores && signs >> 63 == 0) return;
    for (int64_t& id : ids) {
      if (ignores && id == ignored) {
        id = kNoRow;
      } else if (static_cast<uint64_t>(id) >= limit) {
        record_fault(launch, id);
        id = 0;
      }
    }
  });
}

Prepared prepare_iota(const KernelSpec& spec) {
  return make_kernel([count = spec.outputs[0].elements()](const Launch& launch) {
    std::iota(launch.get<int64_t>(0), launch.get<int64_t>(0) + count, int64_t{0});
  });
}

Prepared prepare_element_ids(const KernelSpec& spec) {
  return make_kernel(
      [lines = spec.inputs[0].shape(), extent = spec.attributes.integer("extent")](const Launch& launch) {
    const auto* index = launch.get<int64_t>(0);
    auto* place = launch.get<int64_t>(1);
    for (int64_t outer = 0; outer < lines[0]; ++outer) {
      for (int64_t j = 0; j < lines[1]; ++j) {
        for (int64_t inner = 0; inner < lines[2]; ++inner, ++index) {
          *place++ = *index == kNoRow ? kNoRow : (outer * extent + *index) * lines[2] + inner;
        }
      }
    }
  });
}

Prepared prepare_assign_bags(const KernelSpec& spec) {
  const int64_t capacity = spec.inputs[0].elements();
  const int64_t given = spec.inputs[1].elements();
  const int64_t count = spec.outputs[2].elements();
  return make_kernel([=](const Launch& launch) {
    const BagOffsets bags{launch.get<int64_t>(1), given, count, capacity - *launch.get<int64_t>(2)};
    for (int64_t bag = 0; bag <= count; ++bag) {
      if (bags.in_order(bag)) continue;
      *launch.fault = {launch.step, bag};
      return;
    }
    const auto* ids = launch.get<int64_t>(0);
    auto* bag_of = launch.get<int64_t>(4);
    std::fill_n(std::copy_n(ids, bags.ids, launch.get<int64_t>(3)), capacity - bags.ids, kNoRow);
    std::fill(bag_of + bags.ids, bag_of + capacity, kNoRow);
    for (int64_t bag = 0; bag < count; ++bag) {
      int64_t rows = 0;
      for (int64_t i = bags.start(bag); i < bags.start(bag + 1); ++i) {
        bag_of[i] = ids[i] == kNoRow ? kNoRow : bag;
        rows += ids[i] == kNoRow ? 0 : 1;
      }
      launch.get<int64_t>(5)[bag] = rows;
    }
  });
}

Prepared prepare_hash_ids(const KernelSpec& spec) {
  const int64_t count = spec.inputs[0].elements();
  const int64_t seed = spec.attributes.integer("seed");
  const int64_t buckets = spec.attributes.integer("buckets");
  return make_kernel([=, parts = parts_for(count, kGrain / 4, spec.threads)](const Launch& launch) {
    parallel_for(count, parts, [&](Range range) {
      for (int64_t i = range.begin; i < range.end; ++i) {
        launch.get<int64_t>(1)[i] = hash_id(launch.get<int64_t>(0)[i], seed, buckets);
      }
    });
  });
}

Prepared prepare_one_hot(const KernelSpec& spec) {
  const int64_t classes = spec.outputs[0].shape().back();
  const int64_t count = spec.inputs[0].elements();
  const int parts = parts_for(spec.outputs[0].elements(), kGrain, spec.threads);
  return make_kernel([=](const Launch& launch) {
    parallel_for(count, parts, [&](Range range) {
      auto* out = launch.get<float>(1);
      std::fill(out + range.begin * classes, out + range.end * classes, 0.0F);
      for (int64_t i = range.begin; i < range.end; ++i) {
        const int64_t id = launch.get<int64_t>(0)[i];
        if (id >= 0 && id < classes) out[i * classes + id] = 1;
      }
    });
  });
}

}  // namespace hetu::cpu_kernels

// Kernels that make and check ids.
#include <algorithm>
#include <numeric>

#include "core/convert.h"
#include "cpu/kernels/indexing/id_check.h"
#include "cpu/kernels/indexing/indexing_kernels.h"
#include "primitives/tables/embedding.h"

namespace hetu::cpu_kernels {

Prepared prepare_check_ids(const KernelSpec& spec) {
  const int64_t count = spec.inputs[0].elements();
  const auto bytes = static_cast<int64_t>(size_of(spec.inputs[0].dtype()));
  const int parts = parts_for(count, kGrain, spec.threads);
  const IdCheck check(spec.attributes);
  return make_kernel([=, convert = converter(DType::Int64, spec.inputs[0].dtype())](const Launch& launch) {
    constexpr int64_t kBlock = 1024;  // ids that are checked while they are in the first-level cache
    const auto read = [&](int64_t* to, int64_t first, int64_t end) {
      const int64_t size = std::min(end - first, int64_t{kBlock});
      convert(to, 1, launch.get<char>(0) + first * bytes, 1, size);
      return size;
    };
    std::atomic bad{false};
    parallel_for(count, parts, [&](Range own) {
      for (int64_t first = own.begin; first < own.end; first += kBlock) {
        int64_t* ids = launch.get<int64_t>(1) + first;
        const int64_t size = read(ids, first, own.end);
        if (check.all_are_rows(ids, size)) continue;
        for (int64_t& id : std::span(ids, static_cast<size_t>(size))) {
          if (check.is_ignored(id)) {
            id = kNoRow;
          } else if (!check.in_range(id)) {
            // A device that queues its kernels runs the later ones before it reads the fault.
            id = 0;
            bad = true;
          }
        }
      }
    });
    for (int64_t first = 0; bad && first < count; first += kBlock) {
      int64_t given[kBlock];
      if (check.refuses(launch, given, read(given, first, count))) return;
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

Prepared prepare_hash_strings(const KernelSpec& spec) {
  const int64_t count = spec.outputs[0].elements();
  const int64_t length = spec.inputs[0].shape().back();
  return make_kernel([=, parts = parts_for(count * length, kGrain, spec.threads)](const Launch& launch) {
    parallel_for(count, parts, [&](Range range) {
      for (int64_t i = range.begin; i < range.end; ++i)
        launch.get<int64_t>(1)[i] = hash_string(launch.get<uint8_t>(0) + i * length, length);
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

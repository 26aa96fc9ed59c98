// Kernels that check ids, and make others of them.
#include "core/elements.h"
#include "kernels/fault.cuh"
#include "kernels/launch.cuh"
#include "primitives/tables/embedding.h"

namespace hetu::gpu_kernels {
namespace {

struct ReadId {
  template <class From>
  constexpr int64_t operator()(From /*type*/) const {
    return convert<int64_t>(static_cast<const From*>(ids)[position]);
  }

  const void* ids;
  int64_t position;
};

struct IdRange {
  __device__ bool skips(int64_t id) const { return ignores && id == ignored; }
  __device__ bool allows(int64_t id) const { return skips(id) || static_cast<uint64_t>(id) < limit; }

  uint64_t limit;
  bool ignores;
  int64_t ignored;
};

}  // namespace

// A bad id becomes 0, so that the kernels which run before the host has seen the fault stay within their tables.
Prepared prepare_check_ids(const KernelSpec& spec) {
  const int64_t count = spec.inputs[0].elements();
  const DType dtype = spec.inputs[0].dtype();
  const IdRange range{static_cast<uint64_t>(spec.attributes.integer("rows")), spec.attributes.flag("ignores"),
                      spec.attributes.integer("ignored")};
  return make_kernel([=](const Launch& launch) {
    const void* given = launch.arguments[0];
    auto* checked = launch.get<int64_t>(1);
    const FaultWord fault(launch);
    for_each(*launch.stream, count, [=] __device__(int64_t i) {
      const int64_t id = with_element(dtype, ReadId{given, i});
      const bool valid = range.allows(id);
      checked[i] = range.skips(id) ? -1 : (valid ? id : 0);
      if (valid || !fault.claim()) return;
      // Any thread may get here, but the first bad id is the one to report.
      int64_t first = 0;
      while (range.allows(with_element(dtype, ReadId{given, first}))) ++first;
      fault.describe(with_element(dtype, ReadId{given, first}));
    });
  });
}

Prepared prepare_iota(const KernelSpec& spec) {
  const int64_t count = spec.outputs[0].elements();
  return make_kernel([=](const Launch& launch) {
    auto* out = launch.get<int64_t>(0);
    for_each(*launch.stream, count, [=] __device__(int64_t i) { out[i] = i; });
  });
}

Prepared prepare_element_ids(const KernelSpec& spec) {
  const int64_t count = spec.inputs[0].elements();
  const int64_t inner = spec.inputs[0].shape()[2];
  const int64_t block = spec.inputs[0].shape()[1] * inner;
  const int64_t extent = spec.attributes.integer("extent");
  return make_kernel([=](const Launch& launch) {
    const auto* indices = launch.get<int64_t>(0);
    auto* places = launch.get<int64_t>(1);
    for_each(*launch.stream, count, [=] __device__(int64_t i) {
      places[i] = indices[i] < 0 ? -1 : (i / block * extent + indices[i]) * inner + i % inner;
    });
  });
}

// Whatever the offsets, each id lands in a bag that exists or in none, so later kernels stay within their tensors.
Prepared prepare_assign_bags(const KernelSpec& spec) {
  const int64_t capacity = spec.inputs[0].elements();
  const int64_t given = spec.inputs[1].elements();
  const int64_t count = spec.outputs[2].elements();
  return make_kernel([=](const Launch& launch) {
    const auto* ids = launch.get<int64_t>(0);
    const auto* offsets = launch.get<int64_t>(1);
    const auto* padding = launch.get<int64_t>(2);
    auto* kept = launch.get<int64_t>(3);
    auto* bag_of = launch.get<int64_t>(4);
    auto* sizes = launch.get<int64_t>(5);
    const FaultWord fault(launch);
    for_each(*launch.stream, count + 1, [=] __device__(int64_t bag) {
      const BagOffsets bags{offsets, given, count, capacity - *padding};
      if (!bags.in_order(bag) && fault.claim()) {
        int64_t first = 0;
        while (bags.in_order(first)) ++first;
        fault.describe(first);
      }
      if (bag == count) return;
      int64_t rows = 0;
      for (int64_t i = bags.start(bag); i >= 0 && i < bags.start(bag + 1) && i < bags.ids; ++i)
        rows += ids[i] < 0 ? 0 : 1;
      sizes[bag] = rows;
    });
    for_each(*launch.stream, capacity, [=] __device__(int64_t i) {
      kept[i] = i < capacity - *padding ? ids[i] : -1;
      int64_t started = 0;  // how many bags start at or before this id
      for (int64_t end = count; started < end;) {
        const int64_t middle = (started + end) / 2;
        if (offsets[middle] <= i) started = middle + 1;
        else end = middle;
      }
      bag_of[i] = kept[i] < 0 ? -1 : started - 1;
    });
  });
}

Prepared prepare_hash_ids(const KernelSpec& spec) {
  const int64_t count = spec.inputs[0].elements();
  const int64_t seed = spec.attributes.integer("seed");
  const int64_t buckets = spec.attributes.integer("buckets");
  return make_kernel([=](const Launch& launch) {
    const auto* ids = launch.get<int64_t>(0);
    auto* out = launch.get<int64_t>(1);
    for_each(*launch.stream, count, [=] __device__(int64_t i) { out[i] = hash_id(ids[i], seed, buckets); });
  });
}

Prepared prepare_hash_strings(const KernelSpec& spec) {
  const int64_t count = spec.outputs[0].elements();
  const int64_t length = spec.inputs[0].shape().back();
  return make_kernel([=](const Launch& launch) {
    const auto* bytes = launch.get<uint8_t>(0);
    auto* out = launch.get<int64_t>(1);
    for_each(*launch.stream, count, [=] __device__(int64_t i) { out[i] = hash_string(bytes + i * length, length); });
  });
}

Prepared prepare_one_hot(const KernelSpec& spec) {
  const int64_t classes = spec.outputs[0].shape().back();
  const int64_t count = spec.outputs[0].elements();
  return make_kernel([=](const Launch& launch) {
    const auto* ids = launch.get<int64_t>(0);
    auto* out = launch.get<float>(1);
    for_each(*launch.stream, count, [=] __device__(int64_t i) { out[i] = ids[i / classes] == i % classes ? 1 : 0; });
  });
}

}  // namespace hetu::gpu_kernels

// Kernels for bags of ids.
#include <algorithm>

#include "cpu/kernels/indexing/id_check.h"
#include "cpu/kernels/indexing/indexing_kernels.h"
#include "primitives/tables/embedding.h"

namespace hetu::cpu_kernels {
namespace {

bool accepts(const Launch& launch, const BagOffsets& bags) {
  for (int64_t bag = 0; bag <= bags.bags; ++bag) {
    if (bags.in_order(bag)) continue;
    record_fault(launch, bag);
    return false;
  }
  return true;
}

/// What later kernels get in place of bad offsets, should they run before the fault is read.
BagOffsets all_empty(const BagOffsets& bags) { return {bags.offsets, 0, bags.bags, 0}; }

template <class T>
class BagKernel final : public Kernel {
 public:
  explicit BagKernel(const KernelSpec& spec)
      : sum_(simd::row_routines<T>().sum_lists),
        check_(spec.attributes),
        bags_(spec.inputs[2].elements() - 1),
        width_(spec.outputs[0].elements() / bags_),
        out_stride_(bags_ > 1 ? spec.outputs[0].strides[0] : width_),
        weighted_(spec.inputs.size() > 3),
        parts_(parts_for_rows(spec.inputs[1].elements() + bags_, width_, spec.threads)),
        items_(items_for_rows(spec.inputs[1].elements() + bags_, width_, parts_)),
        starts_(layout_.add<int32_t>(bags_ + items_)),
        rows_(layout_.add<int64_t>(spec.inputs[1].elements())),
        factors_(layout_.add<T>(weighted_ ? spec.inputs[1].elements() : 0)) {
    if (spec.inputs[0].dtype() == DType::BFloat16) sum_ = simd::row_routines<T>().sum_bfloat16_lists;
    if (spec.inputs[0].dtype() == DType::Float16) sum_ = simd::row_routines<T>().sum_float16_lists;
    workspace_bytes = layout_.bytes;
  }

  void launch(const Launch& launch) const override {
    const auto* ids = launch.get<int64_t>(1);
    const auto* starts = launch.get<int32_t>(2);
    std::atomic bad{false};
    share_items(items_, parts_, [&](int64_t item, int /*worker*/) {
      const simd::Span bags = share_of_lists(starts, bags_, item, items_);
      const int32_t first = starts[bags.begin];
      simd::RowLists<T> lists{starts + bags.begin, ids, width_, weighted_ ? launch.get<T>(3) : nullptr,
                              starts[bags.end]};
      if (!check_.all_are_rows(ids + first, lists.entries - first) && !keep_rows(lists, launch, bags, item)) bad = true;
      lists.out_stride = out_stride_;
      sum_(launch.get<T>(weighted_ ? 4 : 3) + bags.begin * out_stride_, lists, launch.arguments[0], width_,
           {0, bags.end - bags.begin});
    });
    if (bad) check_.refuses(launch, ids, starts[bags_]);
  }

 private:
  /// Drops the ids that name no row, and returns whether none of them is bad.
  bool keep_rows(simd::RowLists<T>& lists, const Launch& launch, simd::Span bags, int64_t item) const {
    int32_t* starts = starts_.in(launch) + bags.begin + item;
    int64_t* rows = rows_.in(launch);
    T* factors = weighted_ ? factors_.in(launch) : nullptr;
    const IdCheck check = check_;
    bool bad = false;
    int32_t kept = starts[0] = lists.starts[0];
    for (int64_t bag = 0; bag < bags.end - bags.begin; ++bag) {
      for (int64_t i = lists.starts[bag], end = lists.starts[bag + 1]; i < end; ++i) {
        const int64_t id = lists.rows[i];
        rows[kept] = id;
        if (factors != nullptr) factors[kept] = lists.weights[i];
        kept += check.in_range(id) && !check.is_ignored(id) ? 1 : 0;
        bad |= check.is_bad(id);
      }
      starts[bag + 1] = kept;
    }
    lists = {starts, rows, width_, factors, kept};
    return !bad;
  }

  simd::RowRoutines<T>::SumLists sum_;
  IdCheck check_;
  int64_t bags_;
  int64_t width_;
  int64_t out_stride_;
  bool weighted_;
  int parts_;
  int64_t items_;
  WorkspaceLayout layout_;
  WorkspaceLayout::Array<int32_t> starts_;
  WorkspaceLayout::Array<int64_t> rows_;
  WorkspaceLayout::Array<T> factors_;
};

}  // namespace

Prepared prepare_assign_bags(const KernelSpec& spec) {
  const int64_t capacity = spec.inputs[0].elements();
  const int64_t given = spec.inputs[1].elements();
  const int64_t count = spec.outputs[2].elements();
  return make_kernel([=, parts = parts_for(capacity, kGrain, spec.threads)](const Launch& launch) {
    BagOffsets bags{launch.get<int64_t>(1), given, count, capacity - *launch.get<int64_t>(2)};
    if (!accepts(launch, bags)) bags = all_empty(bags);
    const auto* ids = launch.get<int64_t>(0);
    auto* bag_of = launch.get<int64_t>(4);
    std::fill(launch.get<int64_t>(3) + bags.ids, launch.get<int64_t>(3) + capacity, kNoRow);
    std::fill(bag_of + bags.ids, bag_of + capacity, kNoRow);
    parallel_for(count, parts, [&](Range own) {
      std::copy(ids + bags.start(own.begin), ids + bags.start(own.end), launch.get<int64_t>(3) + bags.start(own.begin));
      for (int64_t bag = own.begin; bag < own.end; ++bag) {
        const int64_t first = bags.start(bag);
        const int64_t end = bags.start(bag + 1);
        int64_t rows = end - first;
#pragma omp simd reduction(+ : rows)
        for (int64_t i = first; i < end; ++i) {
          const int64_t missing = ids[i] >> 63;  // all bits, for no row
          bag_of[i] = bag | missing;
          rows += missing;
        }
        launch.get<int64_t>(5)[bag] = rows;
      }
    });
  });
}

Prepared prepare_bag_starts(const KernelSpec& spec) {
  const int64_t capacity = spec.attributes.integer("ids");
  const int64_t given = spec.inputs[0].elements();
  return make_kernel([=, count = spec.outputs[0].elements() - 1](const Launch& launch) {
    BagOffsets bags{launch.get<int64_t>(0), given, count, capacity - *launch.get<int64_t>(1)};
    if (!accepts(launch, bags)) bags = all_empty(bags);
    for (int64_t bag = 0; bag <= count; ++bag) launch.get<int32_t>(2)[bag] = static_cast<int32_t>(bags.start(bag));
  });
}

Prepared prepare_sum_bags(const KernelSpec& spec) {
  return for_dtype(spec, [&]<class T>(T) -> Prepared { return std::make_unique<BagKernel<T>>(spec); });
}

}  // namespace hetu::cpu_kernels

// Shares an elementwise program's tensors out among threads.
#include "core/team.h"
#include "cpu/kernels/elementwise/elementwise_kernels.h"
#include "cpu/kernels/elementwise/program_loops.h"

namespace hetu::cpu_kernels {
namespace {

constexpr int64_t kLeastShare = 1024;  // of a member of a batch
constexpr int kMostItems = 16;

template <class T>
class FusedKernel final : public Kernel {
 public:
  explicit FusedKernel(const KernelSpec& spec) : program_(spec) {
    const int64_t cost = cost_of(*spec.program);
    int64_t elements = 0;
    for (const Member& member : program_.members()) elements += member.elements();
    parts_ = parts_for(elements * cost, 4 * kGrain, spec.threads);
    items_.resize(static_cast<size_t>(parts_));
    for (const Member& member : program_.members()) share_out(member, cost);
    WorkspaceLayout layout;
    program_.reserve(layout, parts_);
    workspace_bytes = layout.bytes;
  }

  void launch(const Launch& launch) const override {
    parallel_parts(parts_, [&](int owner) {
      const std::vector<Item>& items = items_[static_cast<size_t>(owner)];
      offer_items(std::ssize(items), [&](int64_t item, int part) {
        const auto& [member, share] = items[static_cast<size_t>(item)];
        program_.run(launch, *member, share, part, [](auto... /*reduced*/) {});
      });
    });
  }

 private:
  using Member = ProgramLoops<T>::Member;

  struct Item {
    const Member* member;
    LoopNest::Share share;
  };

  /// Each part has its own rows, as in the kernels before and after, in a few items. Small members take turns.
  void share_out(const Member& member, int64_t cost) {
    const std::vector<Member>& members = program_.members();
    const int parts = members.size() == 1 || member.elements() >= kLeastShare * parts_ ? parts_ : 1;
    const int each = parts_ == 1 ? 1 : parts_for(member.elements() * cost / parts, 4 * kGrain, kMostItems);
    for (int part = 0; part < parts; ++part) {
      const auto [rows, columns] = member.loops.share(part, parts);
      std::vector<Item>& items = items_[static_cast<size_t>(parts == 1 ? (&member - members.data()) % parts_ : part)];
      for (int item = 0; item < each; ++item) {
        const auto cut = [&](Range range, int64_t step) {
          const Range share = share_of(range.size(), item, each, step);
          return Range{range.begin + share.begin, range.begin + share.end};
        };
        const bool cuts_rows = rows.size() >= each;
        items.push_back(
            {&member, {cuts_rows ? cut(rows, 1) : rows, cuts_rows ? columns : cut(columns, program_.block())}});
      }
    }
  }

  ProgramLoops<T> program_;
  int parts_ = 1;
  std::vector<std::vector<Item>> items_;  // by part
};

}  // namespace

Prepared prepare_fused(const KernelSpec& spec) {
  if (spec.program->dtype == DType::Int64) return std::make_unique<FusedKernel<int64_t>>(spec);
  if (spec.program->dtype == DType::Float64) return std::make_unique<FusedKernel<double>>(spec);
  return std::make_unique<FusedKernel<float>>(spec);
}

}  // namespace hetu::cpu_kernels

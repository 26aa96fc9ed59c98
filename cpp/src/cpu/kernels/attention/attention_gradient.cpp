// Shares out the backward pass of attention.
#include "cpu/kernels/attention/attention_heads.h"
#include "cpu/kernels/attention/attention_kernels.h"

namespace hetu::cpu_kernels {
namespace {

/// A part sums the gradients of the keys and values of one group at a time. Where several parts have queries of a
/// group, they keep their sums, which are added afterwards.
template <class T>
class AttentionGradient final : public AttentionKernel<T> {
 public:
  explicit AttentionGradient(const KernelSpec& spec)
      : AttentionKernel<T>(spec),
        shares_(even_shares(this->problem_, parts_for_attention(this->problem_, spec.threads))),
        group_(this->problem_.group * this->problem_.queries),
        key_row_(this->padded(this->problem_.width)),
        value_row_(this->padded(this->problem_.value_width)) {
    int sums = 0;
    for (const Range share : shares_) {
      first_sums_.push_back(sums);
      if (share.begin % group_ != 0) {
        const int64_t group = share.begin / group_;
        if (cuts_.empty() || cuts_.back().group != group) cuts_.push_back({group, sums - 1, sums});
        cuts_.back().end = ++sums;
      }
      if (ceil_div(share.begin, group_) * group_ < share.end) ++sums;
    }
    WorkspaceLayout layout;
    scratch_ = layout.add<T>(this->routines_.scratch_size(this->sizes()), parts());
    sums_ = layout.add<T>(this->problem_.keys * (key_row_ + value_row_), sums);
    this->workspace_bytes = layout.bytes;
  }

  void launch(const Launch& launch) const override {
    parallel_parts(parts(), [&](int part) { run(launch, part); });
    if (cuts_.empty()) return;
    parallel_for(this->problem_.keys, parts(), [&](Range keys) {
      for (const Cut& cut : cuts_) {
        T* total = sums_.in(launch, cut.begin);
        for (int i = cut.begin + 1; i < cut.end; ++i) {
          T* more = sums_.in(launch, i);
          add_to_(key_sums(total, keys.begin).data, key_sums(more, keys.begin).data, keys.size() * key_row_);
          add_to_(value_sums(total, keys.begin).data, value_sums(more, keys.begin).data, keys.size() * value_row_);
        }
        deliver(launch, total, cut.group, keys);
      }
    });
  }

 private:
  /// A group, and the sums that the parts keep of it.
  struct Cut {
    int64_t group;
    int begin, end;
  };

  int parts() const { return static_cast<int>(shares_.size()); }
  simd::HeadMatrix<T> key_sums(T* sums, int64_t key) const { return {sums + key * key_row_, key_row_, 1}; }
  simd::HeadMatrix<T> value_sums(T* sums, int64_t key) const {
    return {sums + this->problem_.keys * key_row_ + key * value_row_, value_row_, 1};
  }

  void run(const Launch& launch, int part) const {
    const Range share = shares_[static_cast<size_t>(part)];
    const Range keys{0, this->problem_.keys};
    for (int64_t first = share.begin; first < share.end; first += group_ - first % group_) {
      const bool follows_a_cut = share.begin % group_ != 0 && first != share.begin;
      T* sums = sums_.in(launch, first_sums_[static_cast<size_t>(part)] + (follows_a_cut ? 1 : 0));
      std::fill_n(sums, sums_.stride / sizeof(T), T{0});
      const Range queries{first, std::min(first - first % group_ + group_, share.end)};
      this->for_heads(launch, queries, [&](simd::AttentionHead<T>& head, simd::Span some) {
        head.dk = key_sums(sums, 0);
        head.dv = value_sums(sums, 0);
        this->routines_.backward(head, some, {0, keys.end}, scratch_.in(launch, part));
      });
      if (queries.size() == group_) deliver(launch, sums, first / group_, keys);
    }
  }

  void deliver(const Launch& launch, T* sums, int64_t group, Range keys) const {
    const AttentionProblem& p = this->problem_;
    this->routines_.write_rows(this->stored(launch, p.dk, group, p.key_heads(), keys.begin), key_sums(sums, keys.begin),
                               {keys.size(), p.width});
    this->routines_.write_rows(this->stored(launch, p.dv, group, p.key_heads(), keys.begin),
                               value_sums(sums, keys.begin), {keys.size(), p.value_width});
  }

  decltype(simd::Routines<T>::add_to) add_to_ = simd::routines<T>().add_to;
  std::vector<Range> shares_;
  int64_t group_;  // how many queries, counted through, read the same keys
  int64_t key_row_;
  int64_t value_row_;
  std::vector<int> first_sums_;  // of each part
  std::vector<Cut> cuts_;
  WorkspaceLayout::Array<T> scratch_;
  WorkspaceLayout::Array<T> sums_;
};

/// Heads and queries may share the elements of a mask, but keys do not.
template <class T>
class AttentionMaskGradient final : public AttentionKernel<T> {
 public:
  explicit AttentionMaskGradient(const KernelSpec& spec)
      : AttentionKernel<T>(spec),
        elements_(spec.outputs[0].elements()),
        parts_(parts_for(ceil_div(this->problem_.keys, this->padded(1)), 1,
                         parts_for_attention(this->problem_, spec.threads))) {
    WorkspaceLayout layout;
    scratch_ = layout.add<T>(this->routines_.scratch_size(this->sizes()), parts_);
    this->workspace_bytes = layout.bytes;
  }

  void launch(const Launch& launch) const override {
    const AttentionProblem& p = this->problem_;
    std::fill_n(launch.get<T>(static_cast<size_t>(p.dmask.argument)), elements_, T{0});
    parallel_parts(parts_, [&](int part) {
      const Range keys = share_of(p.keys, part, parts_, this->padded(1));
      this->for_heads(launch, {0, p.batch * p.heads * p.queries},
                      [&](const simd::AttentionHead<T>& head, simd::Span queries) {
        this->routines_.backward(head, queries, {keys.begin, keys.end}, scratch_.in(launch, part));
      });
    });
  }

 private:
  int64_t elements_;
  int parts_;
  WorkspaceLayout::Array<T> scratch_;
};

}  // namespace

Prepared prepare_attention_gradient(const KernelSpec& spec) {
  return for_dtype(spec, [&]<class T>(T) -> Prepared { return std::make_unique<AttentionGradient<T>>(spec); });
}

Prepared prepare_attention_mask_gradient(const KernelSpec& spec) {
  return for_dtype(spec, [&]<class T>(T) -> Prepared { return std::make_unique<AttentionMaskGradient<T>>(spec); });
}

}  // namespace hetu::cpu_kernels

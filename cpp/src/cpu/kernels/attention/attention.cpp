// Shares out the forward pass of attention: by heads and queries, or where those are few, by keys too.
#include <cmath>
#include <numeric>

#include "core/team.h"
#include "cpu/kernels/attention/attention_heads.h"
#include "cpu/kernels/attention/attention_kernels.h"

namespace hetu::cpu_kernels {
namespace {

template <class T>
class AttentionByQueries final : public AttentionKernel<T> {
 public:
  AttentionByQueries(const KernelSpec& spec, int parts)
      : AttentionKernel<T>(spec), shares_(even_shares(this->problem_, parts)) {
    WorkspaceLayout layout;
    scratch_ = layout.add<T>(this->routines_.scratch_size(this->sizes()), static_cast<int>(shares_.size()));
    this->workspace_bytes = layout.bytes;
  }

  void launch(const Launch& launch) const override {
    const int64_t queries = this->problem_.queries;
    const int64_t runs = ceil_div(queries, kRun);
    const auto run_of = [&](int64_t query) { return query / queries * runs + query % queries / kRun; };
    parallel_parts(static_cast<int>(shares_.size()), [&](int owner) {
      const Range share = shares_[static_cast<size_t>(owner)];
      const int64_t first = run_of(share.begin);
      offer_items(run_of(share.end - 1) + 1 - first, [&](int64_t item, int part) {
        const int64_t head = (first + item) / runs;
        const int64_t begin = (first + item) % runs * kRun;
        const simd::Span some{std::max(begin, share.begin - head * queries),
                              std::min({begin + kRun, queries, share.end - head * queries})};
        this->routines_.forward(this->head_of(launch, head, {0, this->problem_.keys}), some, scratch_.in(launch, part));
      });
    });
  }

 private:
  static constexpr int64_t kRun = 8 * simd::kQueryStep;

  std::vector<Range> shares_;
  WorkspaceLayout::Array<T> scratch_;
};

/// Each slice of a head's keys is attended to alone, and the outputs are then averaged by their statistics.
template <class T>
class AttentionByKeys : public AttentionKernel<T> {
 public:
  AttentionByKeys(const KernelSpec& spec, int parts, int slices, int64_t most_keys)
      : AttentionKernel<T>(spec),
        heads_(this->problem_.batch * this->problem_.heads),
        row_(this->padded(this->problem_.value_width + 2)),
        slices_(slices),
        parts_(parts_for(heads_ * slices, 1, parts)) {
    WorkspaceLayout layout;
    auto largest = this->sizes();
    largest.keys = most_keys;
    scratch_ = layout.add<T>(this->routines_.scratch_size(largest), parts_);
    results_ = layout.add<T>(heads_ * slices * this->problem_.queries * row_);
    this->workspace_bytes = layout.bytes;
  }

  void launch(const Launch& launch) const override {
    const AttentionProblem& p = this->problem_;
    parallel_for(heads_ * slices_, parts_, [&](Range items) {
      offer_items(items.size(), [&](int64_t number, int part) {
        const int64_t item = items.begin + number;
        auto head = slice_of(launch, item / slices_, static_cast<int>(item % slices_));
        T* results = results_.in(launch) + item * p.queries * row_;
        head.out = {results, row_, 1, simd::FloatFormat::Float32};
        head.statistics = {results + p.value_width, row_, 1};
        if (head.keys > 0) return this->routines_.forward(head, {0, p.queries}, scratch_.in(launch, part));
        for (int64_t query = 0; query < p.queries; ++query) results[query * row_ + p.value_width + 1] = 0;
      });
    });
    parallel_for(heads_, parts_for(heads_, 1, parts_for(heads_ * slices_ * p.queries * row_, kGrain, parts_)),
                 [&](Range heads) {
      for (int64_t index = heads.begin; index < heads.end; ++index) join(launch, index);
    });
  }

 protected:
  virtual simd::AttentionHead<T> slice_of(const Launch& launch, int64_t index, int slice) const {
    return this->head_of(launch, index, share_of(this->problem_.keys, slice, slices_, 16));
  }

  int slices() const { return slices_; }

 private:
  void join(const Launch& launch, int64_t index) const {
    const int64_t width = this->problem_.value_width;
    const int64_t step = this->problem_.queries * row_;
    const auto head = this->head_of(launch, index, {0, this->problem_.keys});
    T* results = results_.in(launch) + index * slices_ * step;
    for (int64_t query = 0; query < head.queries; ++query) {
      T* first = results + query * row_;
      T* const end = first + slices_ * step;
      // The shift of a slice without weight means nothing.
      T shift = -HUGE_VALF;
      for (const T* row = first; row < end; row += step)
        shift = row[width + 1] != 0 ? std::max(shift, row[width]) : shift;
      T total = 0;
      for (T* row = first; row < end; row += step) {
        if (row[width + 1] != 0) row[width + 1] *= std::exp(row[width] - shift);
        total += row[width + 1];
      }
      for (const T* row = first; row < end; row += step) {
        const T share = total == 0 ? 0 : row[width + 1] / total;
        if (row == first) {  // NOLINT(bugprone-branch-clone): it cannot see into the loops
#pragma omp simd
          for (int64_t i = 0; i < width; ++i) first[i] *= share;
        } else if (row[width + 1] != 0) {
#pragma omp simd
          for (int64_t i = 0; i < width; ++i) first[i] += share * row[i];
        }
      }
      T* statistics = head.statistics.data + query * head.statistics.row;
      statistics[0] = total == 0 ? 0 : shift;
      statistics[head.statistics.column] = total;
    }
    this->routines_.write_rows(head.out, {results, row_, 1}, {head.queries, width});
  }

  int64_t heads_;
  int64_t row_;  // an output, and its statistics
  int slices_;
  int parts_;
  WorkspaceLayout::Array<T> scratch_;
  WorkspaceLayout::Array<T> results_;
};

/// The slices of each head's keys with which all parts have as much to do.
int key_slices(const AttentionProblem& problem, int parts) {
  constexpr int64_t kFewestKeys = 128;
  const int64_t heads = problem.batch * problem.heads;
  if (problem.queries > simd::kQueryStep || problem.keep_prob < 1 || heads >= 8 * int64_t{parts}) return 1;
  return parts_for(problem.keys, kFewestKeys, parts / static_cast<int>(std::gcd(heads, parts)));
}

/// The first slice has the new keys, and the others share the filled part of the cache.
class CachedAttention final : public AttentionByKeys<float> {
 public:
  CachedAttention(const KernelSpec& spec, int parts, int cached_slices)
      : AttentionByKeys(spec, parts, cached_slices + 1, std::max(spec.inputs[1].shape()[2], spec.inputs[3].shape()[2])),
        slots_(spec.inputs[3].shape()[2]),
        window_(spec.attributes.integer("window")) {
    const int64_t fresh = problem_.keys;
    if (window_ == 0 || window_ >= slots_ + fresh) window_ = slots_ + fresh;
    else if (fresh > 1) ramp_.resize(static_cast<size_t>(3 * fresh + window_));
    if (!ramp_.empty()) std::fill_n(ramp_.begin(), fresh, -HUGE_VALF);
  }

 protected:
  Head slice_of(const Launch& launch, int64_t index, int slice) const override {
    const AttentionProblem& p = problem_;
    const auto number = [&](const Operand& operand, int64_t most) {
      // A run with bad numbers is refused, but only at its end.
      const int64_t* numbers = launch.get<int64_t>(static_cast<size_t>(operand.argument));
      return std::clamp<int64_t>(numbers[index / p.heads * operand.batch], 0, most);
    };
    const int64_t start = number(p.starts, slots_);
    const int64_t length = number(p.lengths, slots_ - start);
    Head head = head_of(launch, index, {0, p.keys});
    int64_t first = length;
    if (slice > 0) {
      const int64_t seen = std::min(length, window_ - 1);
      const int used = parts_for(seen, kFewestSharedKeys, slices() - 1);
      const Range own = slice <= used ? share_of(seen, slice - 1, used, 16) : Range{};
      first = length - seen + own.begin;
      head.keys = head.reach = own.size();
      head.k = stored(launch, p.cached_keys, index / p.group, p.key_heads(), start + first);
      head.v = stored(launch, p.cached_values, index / p.group, p.key_heads(), start + first);
    }
    // Query i has lost key j if j - i is below this. So the mask's rows are those of one ramp, each a step behind.
    const int64_t oldest = length - window_ + 1 - first;
    if (!ramp_.empty() && oldest > 1 - p.keys) {
      head.mask = {const_cast<float*>(ramp_.data()) + p.keys - oldest, -1, 1, simd::FloatFormat::Float32};
    }
    return head;
  }

 private:
  static constexpr int64_t kFewestSharedKeys = 128;

  int64_t slots_;
  int64_t window_;
  std::vector<float> ramp_;  // as many -inf as there are queries, and then zeros
};

}  // namespace

Prepared prepare_cached_attention(const KernelSpec& spec) {
  AttentionProblem problem(spec);
  problem.keys += spec.inputs[3].shape()[2];
  const int parts = parts_for_attention(problem, spec.threads);
  return std::make_unique<CachedAttention>(spec, parts, key_slices(problem, parts));
}

Prepared prepare_attention(const KernelSpec& spec) {
  const AttentionProblem problem(spec);
  const int parts = parts_for_attention(problem, spec.threads);
  const int slices = key_slices(problem, parts);
  return for_dtype(spec, [&]<class T>(T) -> Prepared {
    if (slices > 1) return std::make_unique<AttentionByKeys<T>>(spec, parts, slices, problem.keys);
    return std::make_unique<AttentionByQueries<T>>(spec, parts);
  });
}

}  // namespace hetu::cpu_kernels

// Shares out the heads and queries of attention.
#include <algorithm>

#include "backend/attention_problem.h"
#include "core/philox.h"
#include "cpu/kernels/attention/attention_kernels.h"
#include "cpu/simd/attention/attention_routines.h"

namespace hetu::cpu_kernels {
namespace {

using Operand = AttentionProblem::Operand;
using Pass = AttentionProblem::Pass;

/// Cuts the queries of all heads, counted through, into runs that see about as many keys.
std::vector<Range> even_shares(const AttentionProblem& problem, int parts) {
  std::vector<int64_t> work_before{0};
  for (int64_t first = 0; first < problem.queries; first += simd::kQueryStep) {
    const int64_t end = std::min(first + simd::kQueryStep, problem.queries);
    const int64_t seen = std::clamp<int64_t>(end - 1 + problem.reach, 1, problem.keys);
    work_before.push_back(work_before.back() + seen * (end - first));
  }
  const int64_t heads = problem.batch * problem.heads;
  std::vector<Range> shares;
  for (int64_t part = 1; part <= parts; ++part) {
    const auto step = std::ranges::lower_bound(work_before, work_before.back() * (heads * part % parts) / parts);
    const int64_t query = std::min((step - work_before.begin()) * simd::kQueryStep, problem.queries);
    const Range share{shares.empty() ? 0 : shares.back().end, heads * part / parts * problem.queries + query};
    if (share.size() > 0) shares.push_back(share);
  }
  return shares;
}

template <class T>
const simd::AttentionRoutines<T>& attention_routines() {
  if constexpr (std::is_same_v<T, float>) return simd::float_attention();
  else return simd::baseline::double_attention();
}

template <class T>
class Attention final : public Kernel {
 public:
  explicit Attention(const KernelSpec& spec) : problem_(spec), mask_elements_(spec.outputs[0].elements()) {
    const AttentionProblem& p = problem_;
    // Even a lone query costs as much as several, since it has to read every key.
    const int64_t work = p.batch * p.heads * std::max<int64_t>(p.queries, 8) * p.keys * (p.width + p.value_width);
    shares_ = even_shares(p, parts_for(work, 16 * kGrain, spec.threads));
    WorkspaceLayout layout;
    scratch_ = layout.add<T>(routines_.scratch_size(sizes()), parts());
    if (p.pass == Pass::Gradient)
      sums_ = layout.add<T>(p.keys * (padded(p.width) + padded(p.value_width)), 2 * parts());
    workspace_bytes = layout.bytes;
  }

  void launch(const Launch& launch) const override {
    if (problem_.pass == Pass::Forward) forward(launch);
    else if (problem_.pass == Pass::Gradient) backward(launch);
    else backward_to_mask(launch);
  }

 private:
  using Head = simd::AttentionHead<T>;
  using Matrix = simd::HeadMatrix<T>;

  static int64_t padded(int64_t width) {
    constexpr auto kLanes = static_cast<int64_t>(simd::kMaxVectorBytes / sizeof(T));
    return ceil_div(width, kLanes) * kLanes;
  }

  int parts() const { return static_cast<int>(shares_.size()); }
  Range share(int part) const { return shares_[static_cast<size_t>(part)]; }

  /// How many queries, counted through, read the same keys.
  int64_t queries_of_group() const { return problem_.group * problem_.queries; }

  Head sizes() const {
    const AttentionProblem& p = problem_;
    return {p.queries, p.keys, p.width, p.value_width, p.reach, static_cast<T>(p.scale)};
  }

  /// `head` counts through the batch, which has `heads` for each sample.
  static Matrix matrix(const Launch& launch, const Operand& operand, int64_t head, int64_t heads) {
    if (!operand) return {};
    T* data = launch.get<T>(static_cast<size_t>(operand.argument));
    return {data + head / heads * operand.batch + head % heads * operand.head, operand.row, operand.column};
  }

  /// Calls `body(head, its queries)` for each head that has some of `queries`.
  template <class Body>
  void for_heads(const Launch& launch, Range queries, const Body& body) const {
    const AttentionProblem& p = problem_;
    for (int64_t index = queries.begin / p.queries; index * p.queries < queries.end; ++index) {
      Head head = sizes();
      head.k = matrix(launch, p.k, index / p.group, p.key_heads());
      head.v = matrix(launch, p.v, index / p.group, p.key_heads());
      for (const auto& [to, operand] : {std::pair{&head.q, &p.q},
                                        {&head.mask, &p.mask},
                                        {&head.out, &p.out},
                                        {&head.statistics, &p.statistics},
                                        {&head.gradient, &p.gradient},
                                        {&head.dq, &p.dq},
                                        {&head.dmask, &p.dmask}}) {
        *to = matrix(launch, *operand, index, p.heads);
      }
      const int64_t first = index * p.queries;
      head.dropout.keep_prob = p.keep_prob;
      if (p.seed) {
        const RandomSequence sequence(*launch.get<uint64_t>(static_cast<size_t>(p.seed.argument)), RandomUse::Node,
                                      p.number,
                                      static_cast<uint64_t>(*launch.get<double>(static_cast<size_t>(p.step.argument))));
        head.dropout = {p.keep_prob, sequence.key(), sequence.step(), first * p.keys};
      }
      body(head, simd::Span{std::max<int64_t>(queries.begin - first, 0), std::min(queries.end - first, p.queries)});
    }
  }

  void forward(const Launch& launch) const {
    parallel_parts(parts(), [&](int part) {
      for_heads(launch, share(part), [&](const Head& head, simd::Span queries) {
        routines_.forward(head, queries, scratch_.in(launch, part));
      });
    });
  }

  // The part with the first query of a group writes the gradients of its keys and values. Any other that has some of
  // its queries sets their sums aside, to be added afterwards.
  void backward(const Launch& launch) const {
    const int64_t group = queries_of_group();
    parallel_parts(parts(), [&](int part) {
      for (int64_t first = share(part).begin; first < share(part).end; first += group - first % group) {
        const bool writes = first % group == 0;
        T* sums = sums_.in(launch, 2 * part + (writes ? 0 : 1));
        std::fill_n(sums, sums_.stride / sizeof(T), T{0});
        const Range queries{first, std::min(first - first % group + group, share(part).end)};
        for_heads(launch, queries, [&](Head& head, simd::Span some) {
          head.dk = key_sums(sums);
          head.dv = value_sums(sums);
          routines_.backward(head, some, {0, problem_.keys}, scratch_.in(launch, part));
        });
        if (writes) deliver(launch, sums, first / group, copy_);
      }
    });
    for (int part = 0; part < parts(); ++part) {
      if (share(part).begin % group != 0)
        deliver(launch, sums_.in(launch, 2 * part + 1), share(part).begin / group, add_block);
    }
  }

  Matrix key_sums(T* sums) const { return {sums, padded(problem_.width), 1}; }
  Matrix value_sums(T* sums) const {
    return {sums + problem_.keys * padded(problem_.width), padded(problem_.value_width), 1};
  }

  static void add_block(T* to, simd::Strides2d to_strides, const T* from, simd::Strides2d from_strides,
                        simd::Rows block) {
    for (int64_t row = 0; row < block.count; ++row, to += to_strides.row, from += from_strides.row) {
      for (int64_t i = 0; i < block.width; ++i) to[i * to_strides.column] += from[i];
    }
  }

  template <class Move>
  void deliver(const Launch& launch, T* sums, int64_t key_head, const Move& move) const {
    const auto one = [&](const Operand& operand, Matrix from, int64_t width) {
      const Matrix to = matrix(launch, operand, key_head, problem_.key_heads());
      move(to.data, {to.row, to.column}, from.data, {from.row, 1}, {problem_.keys, width});
    };
    one(problem_.dk, key_sums(sums), problem_.width);
    one(problem_.dv, value_sums(sums), problem_.value_width);
  }

  // Heads and queries may share the elements of a mask, but keys do not.
  void backward_to_mask(const Launch& launch) const {
    const AttentionProblem& p = problem_;
    std::fill_n(launch.get<T>(static_cast<size_t>(p.dmask.argument)), mask_elements_, T{0});
    parallel_parts(parts(), [&](int part) {
      const Range keys = share_of(p.keys, part, parts(), padded(1));
      if (keys.size() == 0) return;
      for_heads(launch, {0, p.batch * p.heads * p.queries}, [&](const Head& head, simd::Span queries) {
        routines_.backward(head, queries, {keys.begin, keys.end}, scratch_.in(launch, part));
      });
    });
  }

  const simd::AttentionRoutines<T>& routines_ = attention_routines<T>();
  decltype(simd::Routines<T>::copy_block) copy_ = simd::routines<T>().copy_block;
  AttentionProblem problem_;
  int64_t mask_elements_;
  std::vector<Range> shares_;
  WorkspaceLayout::Array<T> scratch_;
  WorkspaceLayout::Array<T> sums_;
};

}  // namespace

Prepared prepare_attention(const KernelSpec& spec) {
  return for_dtype(spec, [&]<class T>(T) -> Prepared { return std::make_unique<Attention<T>>(spec); });
}

}  // namespace hetu::cpu_kernels

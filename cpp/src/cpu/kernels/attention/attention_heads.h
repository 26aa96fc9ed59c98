// The heads of one use of attention, as its routines take them, and how parts share their queries.
#pragma once

#include <algorithm>

#include "backend/attention_problem.h"
#include "core/philox.h"
#include "cpu/kernels/kernels.h"
#include "cpu/kernels/stored_arguments.h"
#include "cpu/simd/attention/attention_routines.h"

namespace hetu::cpu_kernels {

/// How many parts the work is worth.
int parts_for_attention(const AttentionProblem& problem, int threads);

/// Cuts the queries of all heads, counted through, into runs that see about as many keys.
std::vector<Range> even_shares(const AttentionProblem& problem, int parts);

template <class T>
class AttentionKernel : public Kernel {
 protected:
  using Head = simd::AttentionHead<T>;
  using Operand = AttentionProblem::Operand;

  explicit AttentionKernel(const KernelSpec& spec)
      : problem_(spec),
        arguments_(spec),
        in_bf16_(simd::has_bf16_arithmetic() &&
                 std::ranges::count(spec.inputs.first(3), DType::BFloat16, &View::dtype) == 3) {}

  static const simd::AttentionRoutines<T>& choose_routines() {
    if constexpr (std::is_same_v<T, float>) return simd::float_attention();
    else return simd::baseline::double_attention();
  }

  static int64_t padded(int64_t width) {
    constexpr auto kLanes = static_cast<int64_t>(simd::kMaxVectorBytes / sizeof(T));
    return ceil_div(width, kLanes) * kLanes;
  }

  Head sizes() const {
    const AttentionProblem& p = problem_;
    return {p.queries, p.keys, p.width, p.value_width, p.reach, static_cast<T>(p.scale), in_bf16_};
  }

  /// `head` counts through the batch, which has `heads` for each sample.
  simd::StoredMatrix<T> stored(const Launch& launch, const Operand& operand, int64_t head, int64_t heads,
                               int64_t row = 0, int64_t column = 0) const {
    if (!operand) return {};
    const auto argument = static_cast<size_t>(operand.argument);
    const simd::FloatFormat format = arguments_.format(argument);
    const int64_t bytes = format == simd::FloatFormat::Float32 ? int64_t{sizeof(T)} : 2;
    const int64_t offset =
        head / heads * operand.batch + head % heads * operand.head + row * operand.row + column * operand.column;
    return {launch.get<char>(argument) + offset * bytes, operand.row, operand.column, format};
  }

  /// With only some `keys`, which dropout does not allow.
  Head head_of(const Launch& launch, int64_t index, Range keys) const {
    const AttentionProblem& p = problem_;
    const auto of_queries = [&](const Operand& operand) { return stored(launch, operand, index, p.heads); };
    const auto exact = [&](const Operand& operand) {
      return simd::HeadMatrix<T>{static_cast<T*>(of_queries(operand).data), operand.row, operand.column};
    };
    Head head = sizes();
    head.keys = keys.size();
    head.reach -= keys.begin;
    head.q = of_queries(p.q);
    head.k = stored(launch, p.k, index / p.group, p.key_heads(), keys.begin);
    head.v = stored(launch, p.v, index / p.group, p.key_heads(), keys.begin);
    head.mask = stored(launch, p.mask, index, p.heads, 0, keys.begin);
    head.out = of_queries(p.out);
    head.gradient = of_queries(p.gradient);
    head.dq = of_queries(p.dq);
    head.statistics = exact(p.statistics);
    head.dmask = exact(p.dmask);
    head.dropout.keep_prob = p.keep_prob;
    if (p.seed) {
      const RandomSequence sequence(*launch.get<uint64_t>(static_cast<size_t>(p.seed.argument)), RandomUse::Node,
                                    p.number,
                                    static_cast<uint64_t>(*launch.get<double>(static_cast<size_t>(p.step.argument))));
      head.dropout = {p.keep_prob, sequence.key(), sequence.step(), p.draws.place_of(index * p.queries * p.keys)};
    }
    return head;
  }

  /// Calls `body(head, its queries)` for each head that has some of `queries`.
  template <class Body>
  void for_heads(const Launch& launch, Range queries, const Body& body) const {
    const int64_t each = problem_.queries;
    for (int64_t index = queries.begin / each; index * each < queries.end; ++index) {
      Head head = head_of(launch, index, {0, problem_.keys});
      const int64_t first = index * each;
      body(head, simd::Span{std::max<int64_t>(queries.begin - first, 0), std::min(queries.end - first, each)});
    }
  }

  const simd::AttentionRoutines<T>& routines_ = choose_routines();
  AttentionProblem problem_;

 private:
  StoredArguments arguments_;
  bool in_bf16_;
};

}  // namespace hetu::cpu_kernels

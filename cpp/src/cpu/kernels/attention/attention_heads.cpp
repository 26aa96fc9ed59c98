#include "cpu/kernels/attention/attention_heads.h"

namespace hetu::cpu_kernels {

int parts_for_attention(const AttentionProblem& problem, int threads) {
  // Even a lone query costs as much as several, since it has to read every key.
  const int64_t queries = problem.batch * problem.heads * std::max<int64_t>(problem.queries, 8);
  return parts_for(queries * problem.keys * (problem.width + problem.value_width), 16 * kGrain, threads);
}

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

}  // namespace hetu::cpu_kernels

// The small launches around cuDNN's fused attention, which put our masks, seeds and statistics in its terms.
#pragma once

#include "backend/attention_problem.h"
#include "backend/kernel_support.h"

namespace hetu::gpu_kernels {

/// What cuDNN takes beside the problem's own operands. All of it lies in the workspace.
///
/// cuDNN promises nothing for a score of -inf, and its one log-sum-exp for each query cannot hold a huge mask. So its
/// bias is the mask with every row raised to near zero and cut off below, and a query that sees no key is cleared
/// later.
struct CudnnOperands {
  /// What the bias has lost of a row of the mask.
  struct Row {
    float shift;
    int32_t first;  ///< The first key that is not hidden, or the count of keys.
    int32_t end;    ///< All keys from this one on have no weight.
  };

  /// For a problem in half precision.
  CudnnOperands(const AttentionProblem& problem, WorkspaceLayout& layout);

  constexpr int64_t bias_rows() const { return bias_samples * bias_heads * bias_queries; }

  /// `p` is the problem as cuDNN gets it, whose arguments are those of `launch`.
  void before(const Launch& launch, const AttentionProblem& p) const;
  void after(const Launch& launch, const AttentionProblem& p) const;

  int64_t bias_samples = 0;  ///< Zero without a bias.
  int64_t bias_heads = 1;
  int64_t bias_queries = 1;
  int64_t bias_copies = 1;  ///< Of each row, one after another.
  int64_t bias_stride = 0;
  bool bias_is_causal = false;  ///< Whether the bias hides the future, because cuDNN cannot.
  bool has_lengths = false;
  bool skips_padding = false;  ///< Whether a sample's length ends at the last key that its mask shows.

  WorkspaceLayout::Array<float> bias;
  WorkspaceLayout::Array<Row> rows;
  WorkspaceLayout::Array<float> log_sums;
  WorkspaceLayout::Array<int32_t> lengths;  ///< Of each sample's queries, and in a second copy of its keys.
  WorkspaceLayout::Array<uint64_t> seed;    ///< The second copy is the offset.
};

}  // namespace hetu::gpu_kernels

// Attention for some queries of one head, on one thread.
#pragma once

#include "cpu/simd/extents.h"
#include "cpu/simd/level.h"
#include "cpu/simd/stored.h"

namespace hetu::simd {

/// Work is best cut at multiples of this many queries.
inline constexpr int64_t kQueryStep = 32;

template <class T>
struct HeadMatrix {
  T* data;
  int64_t row;
  int64_t column;
};

/// Its elements are of type T, or where that is float, of any format.
template <class T>
struct StoredMatrix {
  void* data;
  int64_t row;
  int64_t column;
  FloatFormat format;
};

/// The operands of `primitives/attention.h`, whose data is null where there is none such, and sizes as in
/// `AttentionProblem`.
template <class T>
struct AttentionHead {
  int64_t queries, keys, width, value_width, reach;
  T scale;
  bool in_bf16;  ///< Whether products round their factors to bf16. Only where `has_bf16_arithmetic()`.
  StoredMatrix<T> q, k, v, mask, out, gradient, dq;
  HeadMatrix<T> statistics, dmask;

  /// Sums that the gradients of k and v are added to. Their rows are contiguous and padded to the widest vector.
  HeadMatrix<T> dk, dv;

  /// The key and step of a `RandomSequence`, and which of its draws is this head's first.
  struct Dropout {
    double keep_prob;
    uint64_t key, step;
    int64_t first;
  } dropout;
};

template <class T>
struct AttentionRoutines {
  /// In elements, for a head of these sizes.
  int64_t (*scratch_size)(const AttentionHead<T>& head);

  void (*forward)(const AttentionHead<T>& head, Span queries, T* scratch);

  /// Adds to `dmask` if there is one. Otherwise it writes `dq` and adds to `dk` and `dv`, and `keys` must be all.
  void (*backward)(const AttentionHead<T>& head, Span queries, Span keys, T* scratch);

  /// The rows of `from` are contiguous.
  void (*write_rows)(StoredMatrix<T> to, HeadMatrix<T> from, Rows rows);
};

HETU_SIMD_TABLE(AttentionRoutines<float>, float_attention)

namespace baseline {
const AttentionRoutines<double>& double_attention();
}

}  // namespace hetu::simd

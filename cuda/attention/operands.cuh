// What the kernels of attention share.
#pragma once

#include "attention/tile.cuh"
#include "backend/attention_problem.h"
#include "core/philox.h"

namespace hetu::gpu_kernels {

/// The memory of one launch. Heads count through the batch.
template <class Stored>
struct Operands {
  using T = typename Bounded<Stored>::T;
  using Operand = AttentionProblem::Operand;

  static constexpr size_t kMostArguments = 12;

  Operands(const Launch& launch, const AttentionProblem& problem)
      : p(problem), workspace(static_cast<T*>(launch.workspace)) {
    std::copy_n(launch.arguments.begin(), std::min(launch.arguments.size(), kMostArguments), arguments);
  }

  template <class Element = Stored>
  __device__ Bounded<Element> matrix(Operand x, int64_t head, int64_t heads, int64_t rows, int64_t columns) const {
    Element* data = static_cast<Element*>(arguments[x.argument]) + head / heads * x.batch + head % heads * x.head;
    return {data, x.row, x.column, rows, columns};
  }

  template <class Element = Stored>
  __device__ Bounded<Element> by_query(Operand x, int64_t head, int64_t columns) const {
    return matrix<Element>(x, head, p.heads, p.queries, columns);
  }

  /// It is never in half precision, where large positions' biases would lose the digits that tell them apart.
  __device__ Bounded<T> mask_of(int64_t head) const {
    return p.mask ? by_query<T>(p.mask, head, p.keys) : Bounded<T>{};
  }

  __device__ Bounded<Stored> by_key(Operand x, int64_t head, int64_t columns) const {
    return matrix(x, head / p.group, p.key_heads(), p.keys, columns);
  }

  AttentionProblem p;
  void* arguments[kMostArguments]{};
  T* workspace;
};

/// Of this step's dropout.
template <class Stored>
__device__ RandomSequence draws_of(const Operands<Stored>& x) {
  return {*static_cast<const uint64_t*>(x.arguments[x.p.seed.argument]), RandomUse::Node, x.p.number,
          static_cast<uint64_t>(*static_cast<const double*>(x.arguments[x.p.step.argument]))};
}

template <class T>
__device__ T greater(T a, T b) {
  return a > b ? a : b;
}

template <class T>
__device__ T shift_for(T maximum) {
  return maximum == -HUGE_VALF ? 0 : maximum;
}

template <class T>
__device__ T inverse_of(T total) {
  return total == 0 ? 0 : 1 / total;
}

/// Combines one value from each thread of a warp, and gives all of them the result.
template <class T, class Combine>
__device__ T across_warp(T value, Combine combine) {
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value = combine(value, static_cast<T>(__shfl_xor_sync(0xffffffffU, value, distance)));
  }
  return value;
}

}  // namespace hetu::gpu_kernels

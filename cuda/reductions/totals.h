// The second stage of a reduction. It joins what the blocks of the first have left, in double and in a fixed order.
#pragma once

#include <span>

#include "hetu/core/dtype.h"
#include "hetu/core/stream.h"

namespace hetu::gpu_kernels {

enum class Rule : uint8_t {
  Sum,
  Max,      ///< NaN wins.
  Moments,  ///< A partial result is four words: an origin, the squares about the mean, a count, and mean less origin.
};

constexpr int words_of(Rule rule) { return rule == Rule::Moments ? 4 : 1; }

struct PartialsLayout {
  DType dtype;  ///< float32 or float64.
  int64_t chunks;
  int64_t count;  ///< Of totals.
};

struct Partials {
  Rule rule = Rule::Sum;
  const void* partials = nullptr;  ///< [words][chunks][count]
  void* totals = nullptr;          ///< For `Moments`, the means.
  DType dtype = DType::Float32;    ///< Of the totals.
  void* variances = nullptr;
};

/// Up to eight lists share a launch.
void join_partials(Stream& stream, const PartialsLayout& layout, std::span<const Partials> lists);

}  // namespace hetu::gpu_kernels

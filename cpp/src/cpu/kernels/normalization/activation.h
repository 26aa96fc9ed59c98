#pragma once

#include <optional>

#include "cpu/kernels/kernels.h"
#include "cpu/simd/normalization/channel_routines.h"
#include "cpu/tile_program.h"

namespace hetu::cpu_kernels {

/// The program that a norm has taken in: from its result y to an activation, or from y and the activation's gradient to
/// that of y. The norm's loops do the commonest themselves: SiLU, and what only clamps or gates, which becomes an
/// interval.
template <class T>
class Activation {
 public:
  using Frame = TileProgram<T>::Frame;

  /// `program` may be null. Tiles hold up to `tile_size` elements.
  Activation(const Program* program, int64_t tile_size, int parts, WorkspaceLayout& layout);

  /// The bounds of the clamp, or where the gradient passes. Null for other programs.
  const simd::Interval<T>* interval() const { return interval_ ? &*interval_ : nullptr; }

  bool is_silu() const { return silu_; }
  bool is_interpreted() const { return program_.has_value(); }

  // For those that are: each part has a frame and two tiles.
  Frame frame(const Launch& launch, int part) const { return {*program_, scratch_.in(launch, part)}; }
  T* tile(const Launch& launch, int part, int which) const { return tiles_.in(launch, 2 * part + which); }

 private:
  bool silu_ = false;
  std::optional<simd::Interval<T>> interval_;
  std::optional<TileProgram<T>> program_;
  WorkspaceLayout::Array<char> scratch_;
  WorkspaceLayout::Array<T> tiles_;
};

}  // namespace hetu::cpu_kernels

// Rectangular parts of tensors, in which jobs hold, save and load their state.
#pragma once

#include "hetu/core/tensor.h"

namespace hetu {

struct Box {
  static Box whole(const Shape& shape) { return {Shape::filled(shape.rank(), 0), shape}; }

  bool empty() const { return size.elements() == 0; }
  Box overlap(const Box& other) const;

  /// The `part`th of `parts` runs of rows that differ by at most one in length.
  Box share(int part, int parts) const;

  /// Its rows in runs of some megabytes. All but the last have a multiple of 8 bytes.
  std::vector<Box> runs(DType dtype) const;

  bool operator==(const Box&) const = default;

  Shape begin;
  Shape size;
};

/// Copies what two boxes have in common, between host tensors of one dtype that hold them.
void copy_overlap(const Tensor& from, const Box& from_box, const Tensor& to, const Box& to_box);

}  // namespace hetu

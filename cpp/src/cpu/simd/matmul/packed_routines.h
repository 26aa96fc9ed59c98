// Matmuls by packed weights, on one thread. See primitives/inference/packed_layout.h.
#pragma once

#include "cpu/simd/extents.h"
#include "cpu/simd/level.h"

namespace hetu::simd {

/// The inputs are laid out in panels of this many rows.
inline constexpr int64_t kPanelRows = 6;

struct PackedProduct {
  enum class Inputs : uint8_t { Exact, Rounded, Whole };  ///< The first two are as in `PackedInputs`.

  /// With whole inputs, y is (x - x_zeros) times (weights - weight_zeros), and the scales are not read.
  struct Whole {
    const uint8_t* x;
    uint8_t flip;  ///< The bits that make a signed byte of an input.
    const float *x_zeros, *weight_zeros, *weight_sums;
  };

  const uint32_t* weights;
  const uint16_t* scales;
  const float* x;
  float* y;
  int64_t rows, inner, columns;  ///< x is rows by inner, and y rows by columns.
  int bits;
  Inputs inputs;
  bool has_bf16, has_vnni;
  Whole whole;
};

struct PackedRoutines {
  /// Of one panel.
  int64_t (*panel_bytes)(const PackedProduct& product);

  /// Writes those of all panels, which start at `panels`.
  void (*lay_out)(const PackedProduct& product, Span numbers, char* panels);

  /// The columns of y that those tiles of the weights give, for all its rows.
  void (*multiply)(const PackedProduct& product, const char* panels, Span tiles);

  /// Widens rows of the weights to `y`, which is `inner` wide. They are the `ids`, where -1 gives zeros, or without any
  /// the `positions` themselves.
  void (*dequantize)(const PackedProduct& product, const int64_t* ids, Span positions);
};

HETU_SIMD_TABLE(PackedRoutines, packed_routines)

}  // namespace hetu::simd

// Resizing of channels-last images, and its gradient. Along each direction a pixel is a weighted sum of a few.
#pragma once

#include "cpu/simd/extents.h"
#include "cpu/simd/level.h"
#include "cpu/simd/stored.h"

namespace hetu::simd {

struct Resampling {
  struct Term {
    int64_t offset;  ///< Of a row in its image, or of a pixel in its row.
    float weight;
  };

  struct Direction {
    int64_t input, output;
    const int64_t* first_terms;  ///< Of each output, and then the count of all.
    const Term* terms;
    int64_t terms_each;  ///< 0 unless all outputs have as many.
  };

  Direction y, x;
  int64_t channels;
};

struct ResizeRoutines {
  /// `lines` are rows of pixels of `y`, counted through the batch. `scratch` holds a row of `x` and one more vector.
  void (*resample)(StoredFloats y, StoredFloats x, const Resampling& resampling, Span lines, float* scratch);
};

HETU_SIMD_TABLE(ResizeRoutines, resize_routines)

}  // namespace hetu::simd

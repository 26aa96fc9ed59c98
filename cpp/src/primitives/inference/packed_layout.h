// How a packed weight matrix lies in memory and in files: see docs/quantization.md. It must never change.
//
// Its rows are a layer's outputs. They come in tiles of 16, and a tile's columns in groups of 32. The tensor is
// int32[tiles, groups, bits, 16], so that one vector holds a word of each of a tile's rows. Rows and columns past the
// matrix are zeros.
#pragma once

#include <cstdint>

namespace hetu {

inline constexpr int kTileRows = 16;
inline constexpr int kGroupColumns = 32;

/// Where column `column` of a group lies among the `bits` words of its row.
struct PackedPlace {
  [[gnu::always_inline]] constexpr PackedPlace(int bits, int column)
      : word(column * bits / 32),
        // The low halves of a word's bytes are four consecutive columns, and the high halves the next four.
        shift(bits == 4 ? column % 4 * 8 + column / 4 % 2 * 4 : column * bits % 32) {}

  int word;
  int shift;
};

/// With 4 or 8 bits an element is (its bits - this) times its group's scale. With 16 it is a bf16, and with 32 a float.
[[gnu::always_inline]] constexpr int packed_zero(int bits) { return 1 << (bits - 1); }

/// Rounded inputs are whole numbers up to this, times their group's largest magnitude over this.
inline constexpr float kLargestInput = 127;

/// That magnitude counts as at least this, so that its inverse is finite.
inline constexpr float kLeastMagnitude = 1e-30F;

}  // namespace hetu

#pragma once

#include "backend/backend.h"
#include "cpu/simd/routines.h"

namespace hetu::cpu_kernels {

/// An elementwise program with a place for each of its values during one tile of elements.
struct TileProgram {
  static constexpr int64_t kTile = 512;
  static constexpr int64_t kSplat = simd::kMaxVectorBytes / sizeof(float);

  struct Place {
    enum class Kind : uint8_t {
      Argument,  ///< In the tensor itself.
      Register,  ///< `kTile` elements of scratch memory.
      Splat,     ///< `kSplat` equal elements of scratch memory.
    };

    Kind kind = Kind::Register;
    int64_t index = 0;  ///< Of the argument, or of the first element in the scratch memory.
  };

  struct Operation {
    Elementwise function;
    Place result;
    std::array<Place, 3> operands;
  };

  /// A copy between an argument and another place.
  struct Move {
    size_t argument;
    Place place;
  };

  explicit TileProgram(const KernelSpec& spec);

  std::vector<double> constants;  ///< The first splats.
  std::vector<Move> splats;       ///< Once for each launch.
  std::vector<Move> gathers;      ///< These three for each tile.
  std::vector<Operation> operations;
  std::vector<Move> stores;
  int64_t scratch_size = 0;
};

}  // namespace hetu::cpu_kernels

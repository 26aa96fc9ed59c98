#pragma once

#include "backend/backend.h"
#include "primitives/window.h"

namespace hetu {

/// Any of the three convolution primitives, as the forward problem y = conv(x, filter) with one tensor unknown.
struct Convolution {
  enum class Unknown : uint8_t { Y, X, Filter };

  struct Role {
    size_t argument;
    Shape shape;
  };

  explicit Convolution(const KernelSpec& spec);

  Unknown unknown;
  Role x;
  Role filter;
  Role y;
  Window window;
  int threads;
};

}  // namespace hetu

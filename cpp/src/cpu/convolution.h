#pragma once

#include "cpu/kernels.h"
#include "ops/window.h"

namespace hetu::cpu_kernels {

/// Any of the three convolution primitives, as the forward problem y = conv(x, filter) with one tensor unknown.
/// Images are channels-last, and filters row-major.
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

Prepared prepare_portable_convolution(const KernelSpec& spec, const Convolution& problem);

/// For float32. Null if oneDNN is absent, is switched off by `HETU_ONEDNN=0`, or has no fast kernel for the problem.
Prepared prepare_onednn_convolution(const Convolution& problem);

std::string describe_onednn();

}  // namespace hetu::cpu_kernels

// The arguments of a batch or layer norm, and of its gradient, by name.
#pragma once

#include "backend/backend.h"

namespace hetu::gpu_kernels {

template <class T>
struct NormArguments {
  explicit NormArguments(const Launch& launch)
      : x(launch.get<T>(0)),
        scale(launch.get<T>(1)),
        bias(launch.get<T>(2)),
        y(launch.get<T>(3)),
        means(launch.get<T>(4)),
        variances(launch.get<T>(5)) {}

  const T *x, *scale, *bias;
  T *y, *means, *variances;
};

template <class T>
struct NormGradientArguments {
  explicit NormGradientArguments(const Launch& launch)
      : dy(launch.get<T>(0)),
        x(launch.get<T>(1)),
        scale(launch.get<T>(2)),
        means(launch.get<T>(3)),
        variances(launch.get<T>(4)),
        dx(launch.get<T>(5)),
        dscale(launch.get<T>(6)),
        dbias(launch.get<T>(7)) {}

  const T *dy, *x, *scale, *means, *variances;
  T *dx, *dscale, *dbias;
};

}  // namespace hetu::gpu_kernels

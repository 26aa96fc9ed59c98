#pragma once

#include "backend/backend.h"
#include "cpu/simd/stored.h"

namespace hetu::cpu_kernels {

/// Hands routines the float32 and half-precision arguments of a launch, each with its format.
class StoredArguments {
 public:
  explicit StoredArguments(const KernelSpec& spec) {
    for (const std::span<const View> views : {spec.inputs, spec.outputs}) {
      for (const View& view : views) formats_.push_back(format_of(view.dtype()));
    }
  }

  simd::FloatFormat format(size_t argument) const { return formats_[argument]; }

  simd::StoredFloats get(const Launch& launch, size_t argument) const {
    return {launch.arguments[argument], formats_[argument]};
  }

  static simd::FloatFormat format_of(DType dtype) {
    if (dtype == DType::BFloat16) return simd::FloatFormat::BFloat16;
    return dtype == DType::Float16 ? simd::FloatFormat::Float16 : simd::FloatFormat::Float32;
  }

 private:
  std::vector<simd::FloatFormat> formats_;
};

}  // namespace hetu::cpu_kernels

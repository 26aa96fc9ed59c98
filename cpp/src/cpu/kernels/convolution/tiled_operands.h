// The arguments of a launch, as the routines of convolution take them. `channel` is the first input that they see.
#pragma once

#include "cpu/kernels/convolution/tiling.h"
#include "cpu/kernels/stored_arguments.h"

namespace hetu::cpu_kernels::tiled {

/// Of a `kTiledConv`.
class ConvolutionOperands {
 public:
  ConvolutionOperands(const KernelSpec& spec, const TiledConvolution& p)
      : p_(p),
        arguments_(spec),
        relu_(spec.attributes.flag("relu")),
        images_(spec.inputs[0].shape()[0]),
        output_(spec.inputs.size()),
        filter_(p.packed ? output_ - 1 : 1) {
    size_t next = 2;
    bias_ = spec.attributes.flag("bias") ? next++ : 0;
    addend_ = spec.attributes.flag("addend") ? next++ : 0;
    gate_ = spec.attributes.flag("gate") ? next : 0;
  }

  /// Its filter is valid unless the method is direct and was given a packed one.
  simd::Factors factors(const Launch& launch, int64_t channel = 0) const {
    return {after(arguments_.get(launch, 0), channel),
            filter_of(p_, arguments_.get(launch, filter_), arguments_.format(output_), channel),
            arguments_.get(launch, output_), images_};
  }

  simd::TileEpilogue epilogue(const Launch& launch) const {
    const auto optional = [&](size_t i) { return i == 0 ? simd::StoredFloats{} : arguments_.get(launch, i); };
    return {optional(bias_), optional(addend_), relu_, optional(gate_)};
  }

 private:
  TiledConvolution p_;
  StoredArguments arguments_;
  bool relu_;
  int64_t images_;
  size_t output_;  // an argument's number, as are the others, for which 0 is none
  size_t filter_;
  size_t bias_;
  size_t addend_;
  size_t gate_;
};

/// Of a `kTiledFilterGradient`.
class GradientOperands {
 public:
  GradientOperands(const KernelSpec& spec, const TiledConvolution& p)
      : p_(p), arguments_(spec), images_(spec.inputs[0].shape()[0]) {}

  simd::Factors factors(const Launch& launch, int64_t channel = 0) const {
    return {after(arguments_.get(launch, 0), channel),
            filter_of(p_, arguments_.get(launch, 2), arguments_.format(2), channel), arguments_.get(launch, 1),
            images_};
  }

 private:
  TiledConvolution p_;
  StoredArguments arguments_;
  int64_t images_;
};

}  // namespace hetu::cpu_kernels::tiled

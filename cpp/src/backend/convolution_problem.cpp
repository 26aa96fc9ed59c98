#include "backend/convolution_problem.h"

#include "primitives/primitives.h"

namespace hetu {
namespace {

Convolution::Unknown unknown_of(const Primitive& primitive) {
  if (&primitive == &kConv) return Convolution::Unknown::Y;
  return &primitive == &kConvDataGradient ? Convolution::Unknown::X : Convolution::Unknown::Filter;
}

Convolution::Role role_of(const KernelSpec& spec, size_t argument) {
  return {argument, (argument < 2 ? spec.inputs[argument] : spec.outputs[0]).shape()};
}

}  // namespace

// The unknown is the output, and y takes its place among the inputs.
Convolution::Convolution(const KernelSpec& spec)
    : unknown(unknown_of(spec.primitive)),
      x(role_of(spec, unknown == Unknown::X ? 2 : 0)),
      filter(role_of(spec, unknown == Unknown::Filter ? 2 : 1)),
      y(role_of(spec, 3 - x.argument - filter.argument)),
      window(spec.attributes, filter.shape.slice(2)),
      threads(spec.threads) {}

}  // namespace hetu

// Kernels that move elements of any dtype.
#include "cpu/kernels.h"
#include "cpu/strided_copy.h"

namespace hetu::cpu_kernels {
namespace {

/// A copy into a part of the output.
struct Piece {
  Piece(const View& whole, const Shape& begin, const Shape& step, const View& from)
      : copy(part_of(whole, step, from), from) {
    for (int axis = 0; axis < begin.rank(); ++axis) offset += begin[axis] * whole.strides[axis];
    offset *= static_cast<int64_t>(size_of(whole.dtype()));
  }

  static View part_of(const View& whole, const Shape& step, const View& from) {
    View part{from.type, whole.strides};
    for (int axis = 0; axis < step.rank(); ++axis) part.strides[axis] *= step[axis];
    return part;
  }

  StridedCopy copy;
  int64_t offset = 0;
};

}  // namespace

Prepared prepare_copy(const KernelSpec& spec) {
  // Assigning a state to itself.
  if (spec.outputs[0].coincides_with(spec.inputs[0])) return make_kernel([](const Launch&) {});
  return make_kernel(
      [copy = StridedCopy(spec.outputs[0], spec.inputs[0]), threads = spec.threads](const Launch& launch) {
    copy.run_in_parallel(launch.arguments[1], launch.arguments[0], threads);
  });
}

Prepared prepare_embed(const KernelSpec& spec) {
  const View& whole = spec.outputs[0];
  int64_t element = 0;
  const double fill = spec.attributes.number("fill");
  converter(whole.dtype(), DType::Float64)(&element, 1, &fill, 1, 1);
  const StridedCopy background(whole, {whole.type, Shape::filled(whole.shape().rank(), 0)});
  const Piece piece(whole, spec.attributes.list("begin"), spec.attributes.list("step"), spec.inputs[0]);
  return make_kernel([=, threads = spec.threads](const Launch& launch) {
    background.run_in_parallel(launch.arguments[1], &element, threads);
    piece.copy.run_in_parallel(launch.get<char>(1) + piece.offset, launch.arguments[0], threads);
  });
}

Prepared prepare_concat(const KernelSpec& spec) {
  const View& whole = spec.outputs[0];
  const int64_t axis = spec.attributes.integer("axis");
  Shape begin = Shape::filled(whole.shape().rank(), 0);
  std::vector<Piece> pieces;
  for (const View& input : spec.inputs) {
    pieces.emplace_back(whole, begin, Shape::filled(begin.rank(), 1), input);
    begin[axis] += input.shape()[axis];
  }
  return make_kernel([pieces, parts = parts_for(whole.elements(), kGrain, spec.threads)](const Launch& launch) {
    parallel_parts(parts, [&](int part) {
      for (size_t i = 0; i < pieces.size(); ++i) {
        pieces[i].copy.run(launch.get<char>(pieces.size()) + pieces[i].offset, launch.arguments[i], part, parts);
      }
    });
  });
}

}  // namespace hetu::cpu_kernels

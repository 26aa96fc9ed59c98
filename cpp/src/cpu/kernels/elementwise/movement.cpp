// Kernels that move elements of any dtype.
#include "cpu/kernels/elementwise/elementwise_kernels.h"
#include "cpu/strided_copy.h"

namespace hetu::cpu_kernels {
namespace {

/// Copies each input into its box of the output, unless it is there already.
class Pieces {
 public:
  explicit Pieces(const KernelSpec& spec) {
    int64_t elements = 0;
    const std::vector<View> boxes = boxes_of_inputs(spec);
    for (size_t i = 0; i < boxes.size(); ++i) {
      const View& box = boxes[i];
      if (box.coincides_with(spec.inputs[i])) continue;
      pieces_.push_back({i, box.offset * static_cast<int64_t>(size_of(box.dtype())), {box, spec.inputs[i]}});
      elements += box.elements();
    }
    parts_ = parts_for(elements, kGrain, spec.threads);
  }

  void operator()(const Launch& launch) const {
    parallel_parts(parts_, [&](int part) {
      for (const auto& [input, offset, copy] : pieces_) {
        copy.run(static_cast<char*>(launch.arguments.back()) + offset, launch.arguments[input], part, parts_);
      }
    });
  }

 private:
  struct Piece {
    size_t input;
    int64_t offset;
    StridedCopy copy;
  };

  std::vector<Piece> pieces_;
  int parts_ = 1;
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
  store_scalar(&element, whole.dtype(), spec.attributes.scalar("fill"));
  const StridedCopy background(whole, {whole.type, Shape::filled(whole.shape().rank(), 0)});
  return make_kernel([=, pieces = Pieces(spec), threads = spec.threads](const Launch& launch) {
    background.run_in_parallel(launch.arguments[1], &element, threads);
    pieces(launch);
  });
}

Prepared prepare_concat(const KernelSpec& spec) { return make_kernel(Pieces(spec)); }

}  // namespace hetu::cpu_kernels

// Concatenations and paddings. The planner may have let a piece's producer write it in its place already.
#include "backend/traffic.h"
#include "core/convert.h"
#include "kernels/launch.cuh"

namespace hetu::gpu_kernels {
namespace {

template <class Word>
void fill_words(Stream& stream, const MergedAxes& axes, void* to, uint64_t bits) {
  const Indexer<1> indexer(axes);
  for_each(stream, axes.extents.elements(),
           [=] __device__(int64_t i) { static_cast<Word*>(to)[indexer(i).of[0]] = static_cast<Word>(bits); });
}

/// What lies around a box without gaps. Offsets count from the first element of `whole`.
std::vector<View> margins_of(View whole, const Shape& begin, const Shape& size) {
  std::vector<View> margins;
  whole.offset = 0;
  for (int axis = 0; axis < size.rank(); ++axis) {
    for (const Range range : {Range{0, begin[axis]}, Range{begin[axis] + size[axis], whole.shape()[axis]}}) {
      View margin = whole;
      margin.offset += range.begin * whole.strides[axis];
      margin.type.shape[axis] = range.end - range.begin;
      if (margin.elements() > 0) margins.push_back(margin);
    }
    whole.offset += begin[axis] * whole.strides[axis];
    whole.type.shape[axis] = size[axis];
  }
  return margins;
}

class Pieces final : public Kernel {
 public:
  explicit Pieces(const KernelSpec& spec) : output_(spec.outputs[0]) {
    const std::vector<View> boxes = boxes_of_inputs(spec);
    implementation.traffic.operands = 0;
    for (size_t i = 0; i < boxes.size(); ++i) {
      View placed = boxes[i];
      placed.offset += output_.offset;
      if (placed.coincides_with(spec.inputs[i])) continue;
      copies_.push_back({i, byte_offset(boxes[i]), {boxes[i], spec.inputs[i]}});
      *implementation.traffic.operands += distinct_bytes(spec.inputs[i]) + placed.type.bytes();
    }
  }

  /// For a `kEmbed`.
  void fill_around(const View& input, const Attributes& attributes) {
    std::vector<View> parts{{output_.type, output_.strides}};
    if (attributes.list("step") == Shape::filled(input.shape().rank(), 1) && input.elements() > 0) {
      std::vector<View> margins = margins_of(output_, attributes.list("begin"), input.shape());
      if (copies_.empty() || margins.size() == 1) parts = std::move(margins);
    }
    for (const View& part : parts) {
      fills_.emplace_back(byte_offset(part), StridedFill(part, attributes.scalar("fill")));
      *implementation.traffic.operands += part.type.bytes();
    }
  }

  void launch(const Launch& launch) const override {
    char* output = static_cast<char*>(launch.arguments.back());
    for (const auto& [offset, fill] : fills_) fill.run(*launch.stream, output + offset);
    for (const auto& [input, offset, copy] : copies_)
      copy.run(*launch.stream, output + offset, launch.arguments[input]);
  }

 private:
  struct Copy {
    size_t input;
    int64_t offset;
    StridedCopy copy;
  };

  static int64_t byte_offset(const View& view) { return view.offset * static_cast<int64_t>(size_of(view.dtype())); }

  View output_;
  std::vector<std::pair<int64_t, StridedFill>> fills_;
  std::vector<Copy> copies_;
};

}  // namespace

StridedFill::StridedFill(const View& to, const Scalar& value)
    : element_bytes_(size_of(to.dtype())), axes_(to.shape(), memory_order(to), {to.strides}) {
  store_scalar(&bits_, to.dtype(), value);
}

void StridedFill::run(Stream& stream, void* to) const {
  switch (element_bytes_) {
    case 1: return fill_words<uint8_t>(stream, axes_, to, bits_);
    case 2: return fill_words<uint16_t>(stream, axes_, to, bits_);
    case 4: return fill_words<uint32_t>(stream, axes_, to, bits_);
    default: return fill_words<uint64_t>(stream, axes_, to, bits_);
  }
}

Prepared prepare_embed(const KernelSpec& spec) {
  auto pieces = std::make_unique<Pieces>(spec);
  pieces->fill_around(spec.inputs[0], spec.attributes);
  return pieces;
}

Prepared prepare_concat(const KernelSpec& spec) { return std::make_unique<Pieces>(spec); }

}  // namespace hetu::gpu_kernels

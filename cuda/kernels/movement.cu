// Kernels that move elements of any dtype.
#include "core/elements.h"
#include "kernels/floats.cuh"
#include "kernels/gate.cuh"
#include "kernels/launch.cuh"

namespace hetu::gpu_kernels {
namespace {

template <class Word>
void move_words(Stream& stream, int64_t count, const Indexer<2>& indexer, void* to, const void* from, Gate gate) {
  for_each(stream, count, [=] __device__(int64_t i) {
    if (gate.closed()) return;
    const auto offsets = indexer(i);
    static_cast<Word*>(to)[offsets.of[0]] = static_cast<const Word*>(from)[offsets.of[1]];
  });
}

template <class From>
struct Store {
  template <class To>
  constexpr void operator()(To /*type*/) const {
    static_cast<To*>(to)[offset] = convert<To>(value);
  }

  void* to;
  int64_t offset;
  From value;
};

/// Floats pass through double, and the others through a 64-bit integer, which holds them exactly.
struct Convert {
  template <class From>
  constexpr void operator()(From /*type*/) const {
    using Integer = std::conditional_t<std::is_unsigned_v<From>, uint64_t, int64_t>;
    using Wide = std::conditional_t<std::is_integral_v<From>, Integer, double>;
    with_element(to_dtype, Store<Wide>{to, to_offset, convert<Wide>(static_cast<const From*>(from)[from_offset])});
  }

  DType to_dtype;
  void* to;
  int64_t to_offset;
  const void* from;
  int64_t from_offset;
};

void convert_elements(Stream& stream, int64_t count, const Indexer<2>& indexer, DType to_dtype, void* to,
                      DType from_dtype, const void* from, Gate gate) {
  for_each(stream, count, [=] __device__(int64_t i) {
    if (gate.closed()) return;
    const auto offsets = indexer(i);
    with_element(from_dtype, Convert{to_dtype, to, offsets.of[0], from, offsets.of[1]});
  });
}

/// Between float32 and half precision. The indexer counts packs.
template <int W>
void convert_floats(Stream& stream, int64_t count, const Indexer<2>& indexer, DType to_dtype, void* to,
                    DType from_dtype, const void* from, Gate gate) {
  for_each(stream, count, [=] __device__(int64_t i) {
    if (gate.closed()) return;
    const auto offsets = indexer(i);
    store_floats(to_dtype, to, offsets.of[0] * W, load_floats<W>(from_dtype, from, offsets.of[1] * W));
  });
}

/// Calls `body` with an unsigned integer as wide as an element of `dtype`.
template <class Body>
void with_word(DType dtype, const Body& body) {
  switch (size_of(dtype)) {
    case 1: return body(uint8_t{});
    case 2: return body(uint16_t{});
    case 4: return body(uint32_t{});
    default: return body(uint64_t{});
  }
}

MergedAxes axes_of_copy(const View& to, const View& from) {
  return {to.shape(), memory_order(to), {to.strides, from.strides}};
}

/// Lets `axes` count packs of `lanes` elements, if those are whole and lie a multiple of their size apart.
bool count_packs(MergedAxes& axes, int64_t lanes) {
  const int last = axes.extents.rank() - 1;
  const auto holds_packs = [&](const Shape& strides) {
    return strides[last] == 1 &&
           std::ranges::all_of(strides.slice(0, last), [&](int64_t stride) { return stride % lanes == 0; });
  };
  if (axes.extents[last] % lanes != 0 || !std::ranges::all_of(axes.strides, holds_packs)) return false;
  axes.extents[last] /= lanes;
  for (Shape& strides : axes.strides) {
    for (int axis = 0; axis < last; ++axis) strides[axis] /= lanes;
  }
  return true;
}

void copy_elements(Stream& stream, MergedAxes axes, DType to_dtype, void* to, DType from_dtype, const void* from,
                   Gate gate) {
  const auto is_float = [](DType dtype) { return dtype == DType::Float32 || is_half(dtype); };
  const bool converts = to_dtype != from_dtype;
  const bool floats = is_float(to_dtype) && is_float(from_dtype);
  const bool packs = (floats || !converts) && starts_pack(to) && starts_pack(from) &&
                     count_packs(axes, converts ? kFloatLanes : static_cast<int64_t>(16 / size_of(to_dtype)));
  const int64_t count = axes.extents.elements();
  const Indexer<2> indexer(axes);
  if (converts) {
    const auto convert = packs ? convert_floats<kFloatLanes> : convert_floats<1>;
    return (floats ? convert : convert_elements)(stream, count, indexer, to_dtype, to, from_dtype, from, gate);
  }
  if (packs) return move_words<Pack<uint32_t, 4>>(stream, count, indexer, to, from, gate);
  with_word(to_dtype, [&]<class Word>(Word) { move_words<Word>(stream, count, indexer, to, from, gate); });
}

}  // namespace

StridedCopy::StridedCopy(const View& to, const View& from)
    : to_(to.dtype()), from_(from.dtype()), axes_(axes_of_copy(to, from)) {}

void StridedCopy::run(Stream& stream, void* to, const void* from) const {
  copy_elements(stream, axes_, to_, to, from_, from, {});
}

Prepared prepare_copy(const KernelSpec& spec) {
  const DType to = spec.outputs[0].dtype();
  const DType from = spec.inputs[0].dtype();
  return make_kernel([=, axes = axes_of_copy(spec.outputs[0], spec.inputs[0])](const Launch& launch) {
    copy_elements(*launch.stream, axes, to, launch.arguments[1], from, launch.arguments[0], Gate(launch));
  });
}

}  // namespace hetu::gpu_kernels

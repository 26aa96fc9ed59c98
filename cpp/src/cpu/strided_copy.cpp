#include "cpu/strided_copy.h"

#include "cpu/kernels/kernels.h"

namespace hetu::cpu_kernels {
namespace {

// The target's order, but for the axis along which the source is contiguous, which goes next to the innermost. Each
// block of rows is then a plain transposition.
Shape loop_order(const View& to, const View& from) {
  Shape order;
  for (const int64_t axis : memory_order(to)) {
    if (to.shape()[axis] != 1) order.push_back(axis);
  }
  if (order.rank() < 3 || from.strides[order.back()] == 0) return order;
  int64_t* innermost = order.end() - 1;
  int64_t* contiguous = std::find_if(order.begin(), innermost, [&](int64_t axis) { return from.strides[axis] == 1; });
  if (contiguous != innermost && contiguous + 1 != innermost) {
    // Axes that merge with it in the source come along.
    int64_t* first = contiguous;
    while (first != order.begin() && from.strides[first[-1]] == from.strides[*first] * from.shape()[*first]) --first;
    std::rotate(first, contiguous + 1, innermost);
  }
  return order;
}

simd::HalfRoutines::Convert half_converter(DType to, DType from) {
  const simd::HalfRoutines& routines = simd::half_routines();
  if (from == DType::Float32 && is_half(to)) return to == DType::Float16 ? routines.to_float16 : routines.to_bfloat16;
  if (to != DType::Float32 || !is_half(from)) return nullptr;
  return from == DType::Float16 ? routines.from_float16 : routines.from_bfloat16;
}

}  // namespace

StridedCopy::StridedCopy(const View& to, const View& from)
    : loops_(to.shape(), loop_order(to, from), {to.strides, from.strides}),
      to_size_(static_cast<int64_t>(size_of(to.dtype()))),
      from_size_(static_cast<int64_t>(size_of(from.dtype()))),
      convert_(converter(to.dtype(), from.dtype())) {
  if (to.dtype() == from.dtype() && to_size_ == sizeof(float)) words_ = &simd::routines<float>();
  if (loops_.strides(0).column == 1 && loops_.strides(1).column == 1)
    halves_ = half_converter(to.dtype(), from.dtype());
}

void StridedCopy::run(void* to, const void* from, int part, int parts) const {
  if (elements() == 0) return;
  const auto [rows, columns] = loops_.share(part, parts);
  const simd::Strides2d to_strides = loops_.strides(0);
  const simd::Strides2d from_strides = loops_.strides(1);
  char* target = static_cast<char*>(to) + columns.begin * to_strides.column * to_size_;
  const char* source = static_cast<const char*>(from) + columns.begin * from_strides.column * from_size_;
  loops_.for_runs(rows, [&, width = columns.size()](int64_t first, int64_t count) {
    char* out = target + loops_.offset_of_row(0, first) * to_size_;
    const char* in = source + loops_.offset_of_row(1, first) * from_size_;
    if (words_ != nullptr) {
      words_->copy_block(reinterpret_cast<float*>(out), to_strides, reinterpret_cast<const float*>(in), from_strides,
                         {count, width});
      return;
    }
    for (int64_t row = 0; row < count; ++row) {
      char* to_row = out + row * to_strides.row * to_size_;
      const char* from_row = in + row * from_strides.row * from_size_;
      if (halves_ != nullptr) halves_(to_row, from_row, width);
      else convert_(to_row, to_strides.column, from_row, from_strides.column, width);
    }
  });
}

void StridedCopy::run_in_parallel(void* to, const void* from, int threads) const {
  const int parts = parts_for(elements(), kGrain, threads);
  parallel_parts(parts, [&](int part) { run(to, from, part, parts); });
}

}  // namespace hetu::cpu_kernels

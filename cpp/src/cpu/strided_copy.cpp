#include "cpu/strided_copy.h"

#include "cpu/kernels/kernels.h"
#include "cpu/simd/integer_routines.h"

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

simd::HalfRoutines::Convert vector_converter(DType to, DType from) {
  if (from == DType::Int64 && to == DType::Float32) return simd::integer_routines().to_float;
  const simd::HalfRoutines& routines = simd::half_routines();
  if (from == DType::Float32 && is_half(to)) return to == DType::Float16 ? routines.to_float16 : routines.to_bfloat16;
  if (to != DType::Float32 || !is_half(from)) return nullptr;
  return from == DType::Float16 ? routines.from_float16 : routines.from_bfloat16;
}

}  // namespace

BlockCopy::BlockCopy(DType to, DType from, bool streams)
    : to_size(static_cast<int64_t>(size_of(to))),
      from_size(static_cast<int64_t>(size_of(from))),
      convert_(converter(to, from)),
      vectors_(to == from ? nullptr : vector_converter(to, from)) {
  const auto choose = [&](const auto& routines) {
    finish_ = streams ? routines.finish_streaming : nullptr;
    return streams ? routines.stream_block : routines.copy_block;
  };
  if (to == from && to_size == sizeof(float)) floats_ = choose(simd::routines<float>());
  if (to == from && to_size == sizeof(double)) doubles_ = choose(simd::routines<double>());
}

void BlockCopy::operator()(void* to, simd::Strides2d to_strides, const void* from, simd::Strides2d from_strides,
                           simd::Rows rows) const {
  if (floats_ != nullptr)
    return floats_(static_cast<float*>(to), to_strides, static_cast<const float*>(from), from_strides, rows);
  if (doubles_ != nullptr)
    return doubles_(static_cast<double*>(to), to_strides, static_cast<const double*>(from), from_strides, rows);
  const bool has_gaps = to_strides.column != 1 || from_strides.column != 1;
  for (int64_t row = 0; row < rows.count; ++row) {
    char* to_row = static_cast<char*>(to) + row * to_strides.row * to_size;
    const char* from_row = static_cast<const char*>(from) + row * from_strides.row * from_size;
    if (vectors_ != nullptr && !has_gaps) vectors_(to_row, from_row, rows.width);
    else convert_(to_row, to_strides.column, from_row, from_strides.column, rows.width);
  }
}

StridedCopy::StridedCopy(const View& to, const View& from, bool streams)
    : loops_(to.shape(), loop_order(to, from), {to.strides, from.strides}), copy_(to.dtype(), from.dtype(), streams) {}

void StridedCopy::start(void* to, const void* from, int part, int parts) const {
  if (elements() == 0) return;
  const auto [rows, columns] = loops_.share(part, parts);
  char* target = static_cast<char*>(to) + columns.begin * loops_.strides(0).column * copy_.to_size;
  const char* source = static_cast<const char*>(from) + columns.begin * loops_.strides(1).column * copy_.from_size;
  loops_.for_runs(rows, [&, width = columns.size()](int64_t first, int64_t count) {
    copy_(target + loops_.offset_of_row(0, first) * copy_.to_size, loops_.strides(0),
          source + loops_.offset_of_row(1, first) * copy_.from_size, loops_.strides(1), {count, width});
  });
}

void StridedCopy::run_in_parallel(void* to, const void* from, int threads) const {
  const int parts = parts_for(elements(), kGrain, threads);
  parallel_parts(parts, [&](int part) { run(to, from, part, parts); });
}

}  // namespace hetu::cpu_kernels

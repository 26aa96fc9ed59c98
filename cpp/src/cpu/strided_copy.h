#pragma once

#include "backend/view.h"
#include "core/convert.h"
#include "cpu/loop_nest.h"
#include "cpu/simd/half_routines.h"

namespace hetu::cpu_kernels {

/// Copies rows of elements, converting if the dtypes differ.
class BlockCopy {
 public:
  BlockCopy(DType to, DType from);

  void operator()(void* to, simd::Strides2d to_strides, const void* from, simd::Strides2d from_strides,
                  simd::Rows rows) const;

  int64_t to_size;
  int64_t from_size;

 private:
  Converter convert_;
  decltype(simd::Routines<float>::copy_block) floats_ = nullptr;  // whichever moves its elements' bits
  decltype(simd::Routines<double>::copy_block) doubles_ = nullptr;
  simd::HalfRoutines::Convert vectors_;  // if there is a faster way for rows without gaps
};

/// A copy between two views of one shape that do not overlap, converting if their dtypes differ.
class StridedCopy {
 public:
  StridedCopy(const View& to, const View& from);

  int64_t elements() const { return loops_.rows() * loops_.width(); }

  /// Takes the first element of each view.
  void run(void* to, const void* from, int part = 0, int parts = 1) const;
  void run_in_parallel(void* to, const void* from, int threads) const;

 private:
  LoopNest loops_;
  BlockCopy copy_;
};

}  // namespace hetu::cpu_kernels

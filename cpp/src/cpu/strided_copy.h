#pragma once

#include "backend/view.h"
#include "core/convert.h"
#include "cpu/loop_nest.h"
#include "cpu/simd/half_routines.h"

namespace hetu::cpu_kernels {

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
  int64_t to_size_;
  int64_t from_size_;
  Converter convert_;
  const simd::Routines<float>* words_ = nullptr;  // set if the copy just moves 4-byte elements
  simd::HalfRoutines::Convert halves_ = nullptr;  // set if it narrows or widens rows without gaps
};

}  // namespace hetu::cpu_kernels

#pragma once

#include "backend/view.h"
#include "core/convert.h"
#include "cpu/loop_nest.h"
#include "cpu/simd/half_routines.h"

namespace hetu::cpu_kernels {

/// Copies rows of elements, converting if the dtypes differ.
class BlockCopy {
 public:
  /// If it `streams`, whole cache lines may be stored past the cache, and `finish` must follow.
  BlockCopy(DType to, DType from, bool streams = false);

  void operator()(void* to, simd::Strides2d to_strides, const void* from, simd::Strides2d from_strides,
                  simd::Rows rows) const;

  void finish() const {
    if (finish_ != nullptr) finish_();
  }

  int64_t to_size;
  int64_t from_size;

 private:
  Converter convert_;
  decltype(simd::Routines<float>::copy_block) floats_ = nullptr;  // whichever moves its elements' bits
  decltype(simd::Routines<double>::copy_block) doubles_ = nullptr;
  void (*finish_)() = nullptr;
  simd::HalfRoutines::Convert vectors_;  // if there is a faster way for rows without gaps
};

/// A copy between two views of one shape that do not overlap, converting if their dtypes differ.
class StridedCopy {
 public:
  StridedCopy(const View& to, const View& from, bool streams = false);

  int64_t elements() const { return loops_.rows() * loops_.width(); }

  /// Whether its rows are shorter than a page, and enough for so many parts.
  bool has_short_rows(int parts) const {
    return loops_.width() * copy_.to_size < 4096 && loops_.rows() >= int64_t{8} * parts;
  }

  /// Takes the first element of each view.
  void run(void* to, const void* from, int part = 0, int parts = 1) const {
    start(to, from, part, parts);
    finish();
  }
  void run_in_parallel(void* to, const void* from, int threads) const;

  /// The halves of `run`. A thread that starts several shares need finish only once.
  void start(void* to, const void* from, int part, int parts) const;
  void finish() const { copy_.finish(); }

 private:
  LoopNest loops_;
  BlockCopy copy_;
};

}  // namespace hetu::cpu_kernels

#include "cpu/simd/block_copies.h"
#include "cpu/simd/elementwise_routines.h"
#include "cpu/simd/reducing.h"

namespace hetu::simd::HETU_SIMD_LEVEL {
namespace {

#define HETU_LOOP_NAME(name, ...) map<T, formulas::name>,

template <class T>
constexpr Routines<T> kRoutines{
    .elementwise = {HETU_ELEMENTWISE_TABLE(HETU_LOOP_NAME)},
    .copy_block = copy_block<T, false>,
    .stream_block = copy_block<T, true>,
    .finish_streaming = finish_streaming,
    .add_to = add_to<T>,
    .sum = reducing::of_run<reducing::Sum, T>,
    .sum_squares = reducing::squares_of_run<T>,
    .sum_columns = reducing::of_columns<reducing::Sum, T>,
};

}  // namespace

// Exported for the tests.
[[gnu::visibility("default")]] const Routines<float>& float_routines() { return kRoutines<float>; }

[[gnu::visibility("default")]] const Routines<double>& double_routines() { return kRoutines<double>; }

}  // namespace hetu::simd::HETU_SIMD_LEVEL

#include "cpu/simd/elementwise_routines.h"
#include "cpu/simd/reduction_routines.h"

namespace hetu::simd::HETU_SIMD_LEVEL {
namespace {

#define HETU_LOOP_NAME(name, ...) map<T, formulas::name>,

template <class T>
constexpr Routines<T> kRoutines{
    .elementwise = {HETU_ELEMENTWISE_TABLE(HETU_LOOP_NAME)},
    .copy_block = copy_block<T>,
    .add_to = add_to<T>,
    .sum = sum<T>,
    .sum_squares = sum_squares<T>,
    .sum_columns = sum_columns<T>,
};

}  // namespace

// Exported for the tests.
[[gnu::visibility("default")]] const Routines<float>& float_routines() { return kRoutines<float>; }

#ifdef HETU_SIMD_DOUBLES
const Routines<double>& double_routines() { return kRoutines<double>; }
#endif

}  // namespace hetu::simd::HETU_SIMD_LEVEL

#include "cpu/simd/integer_routines.h"

#include "primitives/integer_math.h"

namespace hetu::simd::HETU_SIMD_LEVEL {
namespace {

// All calls are inlined, or the linker might give every level one level's copy of a function.
[[gnu::flatten]] int elementwise(Elementwise function, int64_t* result, const int64_t* first, const int64_t* second,
                                 const int64_t* third, int64_t count) {
  using namespace integer_math;
  int fault = 0;
  const auto for_each = [&](const auto& formula) {
    for (int64_t i = 0; i < count; ++i) result[i] = formula(first[i], second[i], third[i]);
  };
#define HETU_CASE(name, faults, formula)                                                                  \
  case Elementwise::name:                                                                                 \
    for_each([&](int64_t a, [[maybe_unused]] int64_t b, [[maybe_unused]] int64_t c) { return formula; }); \
    break;
  switch (function) {
    HETU_INTEGER_TABLE(HETU_CASE)
    default: __builtin_trap();
  }
#undef HETU_CASE
  return fault;
}

// The halves of 2^32 unsigned numbers add up without a carry, and flipping its sign bit makes an element one.
Int128 sum(const int64_t* x, int64_t count) {
  constexpr int64_t kRun = int64_t{1} << 32;
  constexpr uint64_t kSign = uint64_t{1} << 63;
  Int128 total = 0;
  for (int64_t begin = 0; begin < count; begin += kRun) {
    const int64_t length = count - begin < kRun ? count - begin : kRun;
    uint64_t high = 0;
    uint64_t low = 0;
    for (int64_t i = begin; i < begin + length; ++i) {
      high += (static_cast<uint64_t>(x[i]) ^ kSign) >> 32;
      low += static_cast<uint64_t>(x[i]) & 0xffffffffU;
    }
    total += (Int128{high} << 32) + low - Int128{kSign} * length;
  }
  return total;
}

// Before AVX-512, only an int32 converts in a vector.
void to_float(void* to, const void* from, int64_t count) {
  const auto* x = static_cast<const int64_t*>(from);
  auto* y = static_cast<float*>(to);
  uint64_t excess = 0;
  for (int64_t i = 0; i < count; ++i) {
    excess |= (static_cast<uint64_t>(x[i]) + 0x80000000U) >> 32;
    y[i] = static_cast<float>(static_cast<int32_t>(x[i]));
  }
  for (int64_t i = 0; excess != 0 && i < count; ++i) y[i] = static_cast<float>(x[i]);
}

constexpr IntegerRoutines kRoutines{elementwise, sum, to_float};

}  // namespace

const IntegerRoutines& integer_routines() { return kRoutines; }

}  // namespace hetu::simd::HETU_SIMD_LEVEL

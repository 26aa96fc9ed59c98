#include "cpu/simd/half_routines.h"

#include "cpu/simd/vector.h"

namespace hetu::simd::HETU_SIMD_LEVEL {
namespace {

using Words [[gnu::vector_size(kVectorBytes)]] = uint32_t;
using Halves [[gnu::vector_size(kVectorBytes / 2)]] = uint16_t;

Words bits_of(Floats x) { return __builtin_bit_cast(Words, x); }
Floats floats_of(Words bits) { return __builtin_bit_cast(Floats, bits); }

Halves to_float16(Words wide) {
  const Words size = wide & 0x7fffffffU;
  const Floats magnitude = floats_of(size);
  const Words denormal = bits_of(magnitude + 0.5F) & 0x7ffU;
  const Words normal = (size - (112U << 23) + 0xfffU + ((size >> 13) & 1U)) >> 13;
  const Words special = magnitude >= 65520.0F ? Words{} + 0x7c00U : Words{} + 0x7e00U;
  const Words larger = magnitude < 65520.0F ? normal : special;
  const Words half = magnitude < 0x1p-14F ? denormal : larger;
  return __builtin_convertvector(((wide >> 16) & 0x8000U) | half, Halves);
}

Halves to_bfloat16(Words wide) {
  const Words rounded = wide + 0x7fffU + ((wide >> 16) & 1U);
  return __builtin_convertvector(((wide & 0x7fffffffU) > 0x7f800000U ? wide | 0x400000U : rounded) >> 16, Halves);
}

Words from_float16(Halves half) {
  const Words bits = __builtin_convertvector(half, Words);
  const Words size = bits & 0x7fffU;
  const Words denormal = bits_of(floats_of(size | 0x3f000000U) - 0.5F);
  const Words normal = (size << 13) + (size >= 0x7c00U ? Words{} + (224U << 23) : Words{} + (112U << 23));
  return (size < 0x400U ? denormal : normal) | ((bits & 0x8000U) << 16);
}

Words from_bfloat16(Halves half) { return __builtin_convertvector(half, Words) << 16; }

template <class To, class From, To (*Convert)(From)>
void convert_all(void* to, const void* from, int64_t count) {
  constexpr auto kCount = static_cast<uint64_t>(kLanes<float>);
  const auto convert = [&](uint64_t first, uint64_t lanes) {
    From in{};
    __builtin_memcpy(&in, static_cast<const char*>(from) + first * (sizeof(From) / kCount),
                     lanes * (sizeof(From) / kCount));
    const To out = Convert(in);
    __builtin_memcpy(static_cast<char*>(to) + first * (sizeof(To) / kCount), &out, lanes * (sizeof(To) / kCount));
  };
  const auto total = static_cast<uint64_t>(count);
  const uint64_t rest = total % kCount;
  for (uint64_t first = 0; first < total - rest; first += kCount) convert(first, kCount);
  if (rest > 0) convert(total - rest, rest);
}

}  // namespace

const HalfRoutines& half_routines() {
  static constexpr HalfRoutines kRoutines{
      convert_all<Halves, Words, to_float16>, convert_all<Halves, Words, to_bfloat16>,
      convert_all<Words, Halves, from_float16>, convert_all<Words, Halves, from_bfloat16>};
  return kRoutines;
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL

#include "cpu/simd/half_routines.h"

#include "cpu/simd/half_vector.h"

namespace hetu::simd::HETU_SIMD_LEVEL {
namespace {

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

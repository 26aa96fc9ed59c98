#include "cpu/simd/dispatch.h"

#include <cstdlib>

#include "hetu/core/error.h"

namespace hetu::simd {

Level chosen_level() {
  const char* variable = std::getenv("HETU_SIMD");
  const std::string_view cap = variable != nullptr && *variable != '\0' ? variable : "avx512";
  require(cap == "baseline" || cap == "avx2" || cap == "avx512", ErrorKind::Value,
          "HETU_SIMD is \"{}\", but must be baseline, avx2 or avx512", cap);
#ifdef __x86_64__
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq");
  if (has_avx512 && cap == "avx512") return {"avx512", avx512::float_routines};
  if (has_avx2 && cap != "baseline") return {"avx2", avx2::float_routines};
#endif
  return {"baseline", baseline::float_routines};
}

}  // namespace hetu::simd

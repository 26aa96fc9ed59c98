#include "cpu/simd/dispatch.h"

#include <cstdlib>

#include "hetu/core/error.h"

namespace hetu::simd {

int level_number() {
  const char* variable = std::getenv("HETU_SIMD");
  const std::string_view cap = variable != nullptr && *variable != '\0' ? variable : "avx512";
  require(cap == "baseline" || cap == "avx2" || cap == "avx512", ErrorKind::Value,
          "HETU_SIMD is \"{}\", but must be baseline, avx2 or avx512", cap);
#ifdef __x86_64__
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                          __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  if (has_avx512 && cap == "avx512") return 2;
  if (has_avx2 && cap != "baseline") return 1;
#endif
  return 0;
}

bool has_bf16_arithmetic() {
#ifdef __x86_64__
  return level_number() == 2 && __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

bool has_vnni() {
#ifdef __x86_64__
  return level_number() == 2 && __builtin_cpu_supports("avx512vnni");
#else
  return false;
#endif
}

std::string_view level_name() {
  constexpr std::string_view kNames[] = {"baseline", "avx2", "avx512"};
  return kNames[level_number()];
}

}  // namespace hetu::simd

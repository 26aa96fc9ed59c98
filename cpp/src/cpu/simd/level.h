// The choice among the SIMD levels. Each `*routines.cpp` of this folder is compiled once for each level.
#pragma once

namespace hetu::simd {

/// 0 for baseline, 1 for AVX2 and 2 for AVX-512: the best that the processor has, up to what `HETU_SIMD` names.
int level_number();

/// Whether that level is AVX-512, on a processor that also has AVX512-BF16.
bool has_bf16_arithmetic();

/// Likewise for AVX512-VNNI.
bool has_vnni();

}  // namespace hetu::simd

// clang-format off
/// Within `hetu::simd`, declares `const Table& name()` for each level to define, and one that returns the chosen table.
#ifdef __x86_64__
#define HETU_SIMD_TABLE(Table, name)                                                   \
  namespace baseline { const Table& name(); }                                          \
  namespace avx2 { const Table& name(); }                                              \
  namespace avx512 { const Table& name(); }                                            \
  inline const Table& name() {                                                         \
    const int level = level_number();                                                  \
    if (level == 0) return baseline::name();                                           \
    return level == 1 ? avx2::name() : avx512::name();                                 \
  }
#else
#define HETU_SIMD_TABLE(Table, name)                                                   \
  namespace baseline { const Table& name(); }                                          \
  using baseline::name;
#endif
// clang-format on

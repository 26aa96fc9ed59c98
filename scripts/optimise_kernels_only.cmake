# Shortens the build of scripts/check-arm. The layers that compute are optimised as in a release, since that decides
# their rounding. The others are not, and share the standard library's headers, precompiled.
function(hetu_optimise_kernels_only)
  file(GLOB_RECURSE kernels "${PROJECT_SOURCE_DIR}/cpp/src/core/*.cpp" "${PROJECT_SOURCE_DIR}/cpp/src/cpu/*.cpp")
  list(FILTER kernels EXCLUDE REGEX "routines\\.cpp$")
  set_source_files_properties(${kernels} TARGET_DIRECTORY hetu PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
  target_compile_options(hetu_baseline PRIVATE -O3)
  target_precompile_headers(hetu PRIVATE <bits/stdc++.h>)
endfunction()

cmake_language(DEFER CALL hetu_optimise_kernels_only)

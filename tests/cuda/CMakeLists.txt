# The plugin's own kernels, built for the host under AddressSanitizer. This needs neither a GPU nor CUDA.
include(CheckLinkerFlag)
check_linker_flag(CXX -fsanitize=address HETU_HAS_ASAN)
if(NOT HETU_HAS_ASAN)
  message(STATUS "The compiler has no AddressSanitizer: the CUDA kernels will not be tested on the host")
  return()
endif()
set(cuda_dir "${PROJECT_SOURCE_DIR}/cuda")

file(GLOB device_sources CONFIGURE_DEPENDS "${cuda_dir}/kernels/*.cu")
set_source_files_properties(${device_sources} PROPERTIES
  LANGUAGE CXX COMPILE_OPTIONS "-include;${CMAKE_CURRENT_SOURCE_DIR}/emulator.h;-Wno-unknown-pragmas"
  OBJECT_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/emulator.h")
file(GLOB host_sources CONFIGURE_DEPENDS "${cuda_dir}/kernels/*.cpp")

add_library(hetu_emulator SHARED ${device_sources} ${host_sources}
  emulated_platform.cpp emulated_plugin.cpp emulator.cpp fenced_kernel.cpp host_gemm.cpp)
hetu_enable_warnings(hetu_emulator)
target_include_directories(hetu_emulator PUBLIC "${cuda_dir}" "${PROJECT_SOURCE_DIR}/cpp/src")
target_compile_options(hetu_emulator PRIVATE -O1 -g1 -fsanitize=address)
target_link_options(hetu_emulator PUBLIC -fsanitize=address)
target_link_libraries(hetu_emulator PUBLIC hetu::hetu PRIVATE hetu_openblas ${CMAKE_DL_LIBS})
set_source_files_properties(emulated_plugin.cpp PROPERTIES COMPILE_DEFINITIONS HETU_BUILD_ID="${HETU_BUILD_ID}")

# Compiled kernels are kept until the header that they were built with changes.
file(SHA1 "${CMAKE_CURRENT_SOURCE_DIR}/emulator.h" header_digest)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS emulator.h)
set_property(SOURCE emulated_platform.cpp PROPERTY COMPILE_DEFINITIONS
  HETU_HOST_COMPILER="${CMAKE_CXX_COMPILER}"
  HETU_EMULATOR_HEADER="${CMAKE_CURRENT_SOURCE_DIR}/emulator.h"
  HETU_EMULATOR_LIBRARY="$<TARGET_FILE:hetu_emulator>"
  HETU_EMULATOR_CACHE="${CMAKE_CURRENT_BINARY_DIR}/generated/${header_digest}")

add_executable(hetu_cuda_tests kernel_test.cpp emulator_test.cpp)
hetu_enable_warnings(hetu_cuda_tests)
target_compile_options(hetu_cuda_tests PRIVATE -O0 -fsanitize=address)
target_link_libraries(hetu_cuda_tests PRIVATE hetu_emulator GTest::gtest_main)

if(HETU_CUDA)
  target_sources(hetu_emulator PRIVATE "${cuda_dir}/driver/compiler.cpp")
  target_compile_definitions(hetu_emulator PRIVATE HETU_HAS_NVRTC)
  target_link_libraries(hetu_emulator PRIVATE hetu_nvrtc)
  target_sources(hetu_cuda_tests PRIVATE compiler_test.cpp)
endif()

gtest_discover_tests(hetu_cuda_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES PROPERTIES TIMEOUT 600
  ENVIRONMENT "HETU_CUDA_PLUGIN=$<TARGET_FILE:hetu_emulator>"
  ENVIRONMENT_MODIFICATION "HETU_CACHE_DIR=set:${CMAKE_CURRENT_BINARY_DIR}/cache")

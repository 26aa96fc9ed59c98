add_compile_options(-O0)

# These run on whatever plugin Hetu loads: a GPU's, or the emulated one.
add_executable(hetu_cuda_tests machine_code_test.cpp attention_test.cpp compiler_test.cpp comparison.cpp driver_test.cpp
  kernel_test.cpp ladder_test.cpp library_test.cpp matmul_test.cpp program_test.cpp reduction_test.cpp row_test.cpp
  table_test.cpp  "${PROJECT_SOURCE_DIR}/cuda/driver/compiler.cpp" "${PROJECT_SOURCE_DIR}/cuda/kernels/fused_source.cpp"
  "${PROJECT_SOURCE_DIR}/cuda/kernels/program_source.cpp")
hetu_enable_warnings(hetu_cuda_tests)
target_include_directories(hetu_cuda_tests PRIVATE ../cpp "${PROJECT_SOURCE_DIR}/cuda")
target_link_libraries(hetu_cuda_tests PRIVATE hetu_test_support hetu_embedded_headers hetu_nvrtc)
add_dependencies(hetu_cuda_tests hetu_cuda)

include(CheckLinkerFlag)
check_linker_flag(CXX -fsanitize=address HETU_HAS_ASAN)
if(NOT HETU_HAS_ASAN)
  message(STATUS "The compiler has no AddressSanitizer: the CUDA back end will not be emulated")
  return()
endif()
add_subdirectory(emulator)

add_executable(hetu_emulator_tests comparison.cpp grid_test.cpp refusal_test.cpp stand_in_test.cpp)
hetu_enable_warnings(hetu_emulator_tests)
target_include_directories(hetu_emulator_tests PRIVATE ../cpp)
target_compile_options(hetu_emulator_tests PRIVATE -fsanitize=address)
target_link_libraries(hetu_emulator_tests PRIVATE hetu_emulator hetu_test_support)

# One process for each group, since cuDNN is slow to load and to plan.
function(hetu_add_emulated_tests name program filter)
  add_test(NAME Emulated.${name} COMMAND sh "${CMAKE_CURRENT_BINARY_DIR}/emulate" $<TARGET_FILE:${program}> --gtest_filter=${filter})
  set_tests_properties(Emulated.${name} PROPERTIES TIMEOUT 900 ENVIRONMENT HETU_VERIFY=1)
endfunction()

hetu_add_emulated_tests(Kernels hetu_cuda_tests Gpu/*)
hetu_add_emulated_tests(Plugin hetu_cuda_tests -Gpu/*)
hetu_add_emulated_tests(StandIns hetu_emulator_tests *)

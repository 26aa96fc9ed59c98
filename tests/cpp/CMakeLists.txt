find_package(Threads REQUIRED)

# The time goes to the library, and GoogleTest's macros are slow to optimise.
add_compile_options(-O0)

add_library(hetu_test_support STATIC support.cpp lagging_device.cpp)
hetu_enable_warnings(hetu_test_support)
target_include_directories(hetu_test_support PUBLIC "${PROJECT_SOURCE_DIR}/cpp/src")
target_link_libraries(hetu_test_support PUBLIC hetu::hetu GTest::gtest_main Threads::Threads)

function(hetu_add_tests target)
  add_executable(${target} ${ARGN})
  hetu_enable_warnings(${target})
  target_link_libraries(${target} PRIVATE hetu_test_support)
  # These bring GPUs of their own, and must find no others.
  gtest_discover_tests(${target} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
    PROPERTIES TIMEOUT 300 ENVIRONMENT HETU_CUDA_PLUGIN=none ENVIRONMENT_MODIFICATION HETU_VERIFY=set:1)
endfunction()

file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
list(FILTER sources EXCLUDE REGEX "/allocation_test.cpp$")
hetu_add_tests(hetu_tests ${sources})
# It replaces the process's allocator, so it is a program of its own.
hetu_add_tests(hetu_allocation_tests allocation_counter.cpp allocation_test.cpp)

if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=")
  # The pool, the streams and the team of threads alone, which build in a minute.
  file(GLOB core_sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/cpp/src/core/*.cpp")
  find_package(OpenMP REQUIRED COMPONENTS CXX)
  add_executable(hetu_core_tests EXCLUDE_FROM_ALL ${core_sources} support.cpp core_test.cpp core_threads_test.cpp)
  target_include_directories(hetu_core_tests PRIVATE "${PROJECT_SOURCE_DIR}/cpp/include" "${PROJECT_SOURCE_DIR}/cpp/src")
  target_compile_definitions(hetu_core_tests PRIVATE HETU_VERSION="${PROJECT_VERSION}")
  target_link_libraries(hetu_core_tests PRIVATE GTest::gtest_main OpenMP::OpenMP_CXX Threads::Threads)
endif()

add_library(hetu_fences SHARED fenced_cpu.cpp fences.cpp)
hetu_enable_warnings(hetu_fences)
target_include_directories(hetu_fences PRIVATE "${PROJECT_SOURCE_DIR}/cpp/src")
target_link_libraries(hetu_fences PRIVATE hetu::hetu)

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
    PROPERTIES TIMEOUT 300 ENVIRONMENT HETU_CUDA_PLUGIN=none)
endfunction()

file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
list(FILTER sources EXCLUDE REGEX "/allocation_test.cpp$")
hetu_add_tests(hetu_tests ${sources})
# It replaces the process's allocator, so it is a program of its own.
hetu_add_tests(hetu_allocation_tests allocation_counter.cpp allocation_test.cpp)

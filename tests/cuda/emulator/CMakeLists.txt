# The emulated plugin: the real one's sources, unchanged, built for the host under AddressSanitizer and linked to
# stand-ins for the calls that need a device.
set(cuda_dir "${PROJECT_SOURCE_DIR}/cuda")
cmake_path(GET CMAKE_CURRENT_BINARY_DIR PARENT_PATH emulator_dir)

add_library(hetu_libcuda SHARED libcuda.cpp)
hetu_enable_warnings(hetu_libcuda)
set_target_properties(hetu_libcuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

file(GLOB kernels CONFIGURE_DEPENDS "${cuda_dir}/*/*.cu" "${cuda_dir}/*/*.cpp")
file(GLOB measured CONFIGURE_DEPENDS "${cuda_dir}/driver/*.cpp" "${cuda_dir}/libraries/*.cpp" "${cuda_dir}/libraries/*.cu")
list(REMOVE_ITEM kernels ${measured})
file(GLOB stand_ins CONFIGURE_DEPENDS *.cpp)
list(FILTER stand_ins EXCLUDE REGEX "/libcuda\\.cpp$")

add_library(hetu_emulator SHARED ${kernels} ${measured} ${stand_ins} ../../cpp/fences.cpp)
hetu_enable_warnings(hetu_emulator)
set_target_properties(hetu_emulator PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${emulator_dir}")
target_include_directories(hetu_emulator PUBLIC . "${cuda_dir}" "${PROJECT_SOURCE_DIR}/cpp/src" PRIVATE ../../cpp)
target_compile_options(hetu_emulator PRIVATE -g1 -fsanitize=address)
# Its calls must reach the stand-ins even in a process that has loaded NVIDIA's libraries for PyTorch.
target_link_options(hetu_emulator PUBLIC -fsanitize=address PRIVATE --coverage -Wl,-Bsymbolic-functions)
target_link_libraries(hetu_emulator
  PUBLIC hetu::hetu hetu_cudart hetu_cublaslt hetu_cudnn hetu_cusparse hetu_nccl
  PRIVATE hetu_embedded_headers hetu_cudnn_frontend hetu_nvrtc ${CMAKE_DL_LIBS} -Wl,--push-state,--no-as-needed hetu_libcuda -Wl,--pop-state)

set_source_files_properties(${kernels} ${measured} PROPERTIES LANGUAGE CXX)
set_source_files_properties(${kernels} PROPERTIES OBJECT_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/grid.h"
  COMPILE_OPTIONS "-O1;-include;${CMAKE_CURRENT_SOURCE_DIR}/grid.h;-Wno-unknown-pragmas")
set_source_files_properties(${measured} PROPERTIES COMPILE_OPTIONS "--coverage;-fprofile-update=atomic")
set_source_files_properties("${cuda_dir}/driver/plugin.cpp" PROPERTIES
  COMPILE_DEFINITIONS "HETU_BUILD_ID=\"${HETU_BUILD_ID}\";hetu_plugin_start=start_real_plugin")
# The stand-ins' arithmetic stays within ranges that they have checked, and takes most of an emulated step.
set_source_files_properties(array.cpp cudnn_convolution.cpp PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=address")
set_source_files_properties(grid.cpp PROPERTIES COMPILE_OPTIONS -O1)

get_target_property(nccl_kind hetu_nccl TYPE)
if(nccl_kind STREQUAL INTERFACE_LIBRARY)
  set_source_files_properties(nccl.cpp PROPERTIES HEADER_FILE_ONLY ON)
endif()

# Compiled kernels are kept until the header that they were built with changes.
file(SHA1 "${CMAKE_CURRENT_SOURCE_DIR}/grid.h" header_digest)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS grid.h)
set_property(SOURCE generated_kernels.cpp PROPERTY COMPILE_DEFINITIONS
  HETU_HOST_COMPILER="${CMAKE_CXX_COMPILER}"
  HETU_EMULATOR_HEADER="${CMAKE_CURRENT_SOURCE_DIR}/grid.h"
  HETU_EMULATOR_LIBRARY="$<TARGET_FILE:hetu_emulator>"
  HETU_EMULATOR_CACHE="${emulator_dir}/generated/${header_digest}")

get_target_property(cudnn_library hetu_cudnn IMPORTED_LOCATION)
cmake_path(GET cudnn_library PARENT_PATH cudnn_dir)
foreach(runtime libasan.so libstdc++.so)
  execute_process(COMMAND "${CMAKE_CXX_COMPILER}" -print-file-name=${runtime} OUTPUT_VARIABLE path OUTPUT_STRIP_TRAILING_WHITESPACE)
  string(APPEND sanitizer_runtimes "${path} ")
endforeach()
configure_file(emulate.in "${emulator_dir}/emulate" @ONLY)

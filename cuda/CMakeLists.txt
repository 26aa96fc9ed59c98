# The plugin. driver/ has memory, streams, graphs and run-time compilation, rewrite/ the GPU's passes, and libraries/ the
# calls of NVIDIA's. The other folders have our own kernels.

# Generated kernels contain the text of some headers, without their includes.
foreach(header cpp/src/core/element_types.h cpp/src/core/philox.h cpp/src/primitives/integer_math.h
    cuda/kernels/divider.h cuda/kernels/packs.cuh)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/${header}")
  file(READ "../${header}" text)
  string(REGEX REPLACE "\n#(include|pragma once)[^\n]*" "" text "${text}")
  string(APPEND embedded "${text}")
endforeach()
file(CONFIGURE OUTPUT embedded/embedded_headers.inc CONTENT "R\"cuda(@embedded@)cuda\"\n" @ONLY)
add_library(hetu_embedded_headers INTERFACE)
target_include_directories(hetu_embedded_headers INTERFACE "${CMAKE_CURRENT_BINARY_DIR}/embedded")

file(GLOB sources CONFIGURE_DEPENDS */*.cpp */*.cu)
add_library(hetu_cuda MODULE ${sources})
target_include_directories(hetu_cuda PRIVATE . ../cpp/src)
target_link_libraries(hetu_cuda PRIVATE hetu hetu_embedded_headers hetu_cudart hetu_cublaslt hetu_cudnn hetu_cudnn_frontend hetu_cusparse hetu_nccl hetu_nvrtc)
hetu_enable_warnings(hetu_cuda)
target_compile_options(hetu_cuda PRIVATE
  $<$<COMPILE_LANGUAGE:CUDA>:--extended-lambda --expt-relaxed-constexpr --threads=0 -lineinfo -Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers>
  $<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<BOOL:${HETU_WERROR}>>:-Werror=all-warnings>
  $<$<AND:$<COMPILE_LANGUAGE:CXX>,$<CONFIG:Release>>:-O2>)
set_source_files_properties(driver/plugin.cpp PROPERTIES COMPILE_DEFINITIONS HETU_BUILD_ID="${HETU_BUILD_ID}")
set_target_properties(hetu_cuda PROPERTIES
  CUDA_STANDARD 20
  CUDA_RUNTIME_LIBRARY None
  CXX_VISIBILITY_PRESET hidden
  CUDA_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY "$<TARGET_FILE_DIR:hetu>"
  INSTALL_RPATH "$ORIGIN;${HETU_CUDA_RPATH}")
install(TARGETS hetu_cuda LIBRARY DESTINATION "${HETU_INSTALL_LIBDIR}")

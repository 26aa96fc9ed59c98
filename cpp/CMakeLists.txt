find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER sources EXCLUDE REGEX "/src/cpu/(simd/routines|onednn_convolution|no_onednn)\\.cpp$")
add_library(hetu SHARED ${sources})
add_library(hetu::hetu ALIAS hetu)
if(TARGET hetu_onednn)
  target_sources(hetu PRIVATE src/cpu/onednn_convolution.cpp)
  target_link_libraries(hetu PRIVATE hetu_onednn)
else()
  target_sources(hetu PRIVATE src/cpu/no_onednn.cpp)
endif()

hetu_enable_warnings(hetu)
target_compile_features(hetu PUBLIC cxx_std_20)
target_include_directories(hetu
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${HETU_INSTALL_INCLUDEDIR}>
  PRIVATE src)
# Only the SIMD routines gain from -O3, and the rest builds much faster without it.
target_compile_options(hetu PRIVATE $<$<CONFIG:Release>:-O2> -fno-semantic-interposition -fno-math-errno)
target_link_libraries(hetu PRIVATE hetu_openblas hetu_json OpenMP::OpenMP_CXX Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(hetu PROPERTIES INSTALL_RPATH "$ORIGIN" VISIBILITY_INLINES_HIDDEN ON)
set_source_files_properties(src/core/settings.cpp PROPERTIES COMPILE_DEFINITIONS HETU_VERSION="${PROJECT_VERSION}")
set_source_files_properties(src/runtime/build_info.cpp PROPERTIES
  COMPILE_DEFINITIONS HETU_COMPILER="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")

# A plugin shares the library's private classes, so both carry a digest of all its headers.
file(GLOB_RECURSE headers CONFIGURE_DEPENDS include/*.h src/*.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})
set(digest "")
foreach(header IN LISTS headers)
  file(READ "${header}" text)
  string(SHA1 digest "${digest}${text}")
endforeach()
set(HETU_BUILD_ID "${PROJECT_VERSION}-${digest}" PARENT_SCOPE)
set_source_files_properties(src/backend/plugin.cpp PROPERTIES COMPILE_DEFINITIONS HETU_BUILD_ID="${PROJECT_VERSION}-${digest}")

function(hetu_add_simd_level level)
  add_library(hetu_${level} OBJECT src/cpu/simd/routines.cpp)
  hetu_enable_warnings(hetu_${level})
  target_include_directories(hetu_${level} PRIVATE src)
  target_compile_definitions(hetu_${level} PRIVATE HETU_SIMD_LEVEL=${level})
  target_compile_options(hetu_${level} PRIVATE -fno-math-errno -ffp-contract=fast -fvisibility=hidden ${ARGN})
  target_sources(hetu PRIVATE $<TARGET_OBJECTS:hetu_${level}>)
endfunction()

hetu_add_simd_level(baseline -DHETU_SIMD_DOUBLES)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  hetu_add_simd_level(avx2 -mavx2 -mfma)
  hetu_add_simd_level(avx512 -mavx512f -mavx512dq -mfma)
endif()

include(CMakePackageConfigHelpers)
write_basic_package_version_file(hetuConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS hetu EXPORT hetu LIBRARY DESTINATION "${HETU_INSTALL_LIBDIR}")
install(DIRECTORY include/ DESTINATION "${HETU_INSTALL_INCLUDEDIR}")
install(EXPORT hetu NAMESPACE hetu:: FILE hetuConfig.cmake DESTINATION "${HETU_INSTALL_LIBDIR}/cmake/hetu")
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/hetuConfigVersion.cmake" DESTINATION "${HETU_INSTALL_LIBDIR}/cmake/hetu")

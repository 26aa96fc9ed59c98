execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS ${sources})
hetu_enable_warnings(_core)
hetu_build_folders_as_units(_core ${sources})
target_link_libraries(_core PRIVATE hetu)
if(TARGET hetu_mpi)
  add_dependencies(_core hetu_mpi)
endif()
set_target_properties(_core PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
nanobind_add_stub(_core_stub MODULE _core OUTPUT _core.pyi PYTHON_PATH $<TARGET_FILE_DIR:_core> DEPENDS _core)

install(TARGETS _core LIBRARY DESTINATION hetu)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/_core.pyi" DESTINATION hetu)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NB_SUPPRESS_WARNINGS src/borrowed.cpp src/memory.cpp src/module.cpp
                    src/names.cpp src/spelling.cpp src/streams.cpp src/values.cpp)
ckpt_enable_warnings(_core)
target_link_libraries(_core PRIVATE ckpt::ckpt)
install(TARGETS _core LIBRARY DESTINATION ckpt)

# pip puts these into the environment's bin and lib folders.
if(DEFINED SKBUILD_SCRIPTS_DIR)
  install(TARGETS ckpt_app RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
  if(TARGET ckpt_mpi)
    install(TARGETS ckpt_mpi LIBRARY DESTINATION ${SKBUILD_DATA_DIR}/${CMAKE_INSTALL_LIBDIR}/ckpt)
  endif()
endif()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
             ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_DIR OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# STABLE_ABI takes effect where the wheel asks for it, with `wheel.py-api`.
nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS src/borrowed.cpp src/command.cpp
                    src/interruption.cpp src/loading.cpp src/memory.cpp src/module.cpp
                    src/names.cpp src/sharding.cpp src/spelling.cpp src/streams.cpp
                    src/values.cpp)
ckpt_enable_warnings(_core)
ckpt_compile_by_folder(_core)
target_link_libraries(_core PRIVATE ckpt::ckpt)
# Nothing else is visible, so our protobuf and the frameworks' own copies never meet.
target_link_options(_core PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/src/exports.map)
install(TARGETS _core LIBRARY DESTINATION ckpt)
# The package and the command each get a copy, since neither knows where pip puts the other.
foreach(module ckpt_net ckpt_hdf5)
  if(TARGET ${module})
    install(TARGETS ${module} LIBRARY DESTINATION ckpt)
  endif()
endforeach()

# pip puts these into the environment's bin and lib folders.
if(DEFINED SKBUILD_SCRIPTS_DIR)
  install(TARGETS ckpt_app RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
  if(CKPT_NOTICES)
    install(FILES ${CKPT_NOTICES} DESTINATION ${SKBUILD_METADATA_DIR}/licenses)
  endif()
  foreach(module ckpt_mpi ckpt_net ckpt_hdf5)
    if(TARGET ${module})
      install(TARGETS ${module} LIBRARY DESTINATION ${SKBUILD_DATA_DIR}/${CMAKE_INSTALL_LIBDIR}/ckpt)
    endif()
  endforeach()
endif()

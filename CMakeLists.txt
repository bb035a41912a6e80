cmake_minimum_required(VERSION 3.22)
project(ckpt VERSION 0.1.0 DESCRIPTION "Save, inspect, convert and verify model checkpoints"
        LANGUAGES CXX)

option(CKPT_BUILD_PROGRAM "Build the command" ${PROJECT_IS_TOP_LEVEL})
option(CKPT_BUILD_TESTS "Build the tests" OFF)
option(CKPT_BUILD_PYTHON "Build the Python module (pip does this)" OFF)
option(CKPT_WITH_CUDA "Save tensors from CUDA devices, if the toolkit is found" ON)
option(CKPT_WITH_MPI "Build the module behind --mpi, if MPI is found" ON)
option(CKPT_WITH_NETWORK "Build the module behind URLs, if libcurl, OpenSSL and expat are found" ON)
option(CKPT_NETWORK_BUILT_IN "Link that module into the library, for static builds of those three" OFF)
option(CKPT_COMPILE_BY_FOLDER "Compile each folder as one unit, for a quicker full build" ON)
option(CKPT_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# The library also goes into the Python module.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
# Installed programs still find libraries outside the system's folders, such as conda's.
if(NOT DEFINED CMAKE_INSTALL_RPATH_USE_LINK_PATH)
  set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
endif()

function(ckpt_enable_warnings target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic -Wshadow -Wconversion
                                           $<$<BOOL:${CKPT_WARNINGS_AS_ERRORS}>:-Werror>)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
    # GCC 12 sees overlapping copies in plain std::string code (its bug 105329).
    target_compile_options(${target} PRIVATE -Wno-restrict)
  endif()
endfunction()

# Most of a file's compile time goes into templates that its neighbours need too. So the private
# names of one folder must differ. CMake compiles a file apart if it has options of its own.
function(ckpt_compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${CKPT_COMPILE_BY_FOLDER} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(GET source PARENT_PATH folder)
    file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${folder})
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

include(GNUInstallDirs)
include(lib/cmake/ckptDependencies.cmake)
include(lib/cmake/optional_parts.cmake)

add_subdirectory(proto)
add_subdirectory(lib)
if(CKPT_BUILD_PROGRAM)
  add_subdirectory(app)
endif()
if(CKPT_BUILD_PYTHON)
  add_subdirectory(lib/python)
elseif(PROJECT_IS_TOP_LEVEL)
  include(lib/cmake/packaging.cmake)
  add_subdirectory(scripts/benchmarks)
endif()

if(CKPT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

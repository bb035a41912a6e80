# Only the headers of these are used. For Highway, kernels/dispatch.h says why.
find_package(nlohmann_json REQUIRED)
find_path(CKPT_MSGPACK_HEADERS msgpack.hpp REQUIRED)
pkg_check_modules(Eigen REQUIRED eigen3)
pkg_check_modules(Highway REQUIRED libhwy)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER sources EXCLUDE REGEX "/src/(distributed/mpi/module.cpp$|(storage/remote/http|formats/keras/hdf5)/module/)")
add_library(ckpt STATIC ${sources})
add_library(ckpt::ckpt ALIAS ckpt)
ckpt_enable_warnings(ckpt)
ckpt_compile_by_folder(ckpt)
target_compile_features(ckpt PUBLIC cxx_std_20)
target_include_directories(ckpt PRIVATE src PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_include_directories(ckpt SYSTEM PRIVATE ${Highway_INCLUDE_DIRS} ${CKPT_MSGPACK_HEADERS})
target_link_libraries(ckpt PRIVATE
  ckpt_proto fmt::fmt $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> Threads::Threads ZLIB::ZLIB
  PkgConfig::ckpt_libraries ckpt::leveldb ${CMAKE_DL_LIBS})

set_source_files_properties(src/runtime/workers.cpp PROPERTIES
  COMPILE_DEFINITIONS CKPT_VERSION="${PROJECT_VERSION}")
# The compiler may turn a choice between floats into a vector select only if none of them traps.
file(GLOB kernels src/kernels/*.cpp)
set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS -fno-trapping-math
  COMPILE_DEFINITIONS "HWY_IS_DEBUG_BUILD=0")
set_property(SOURCE src/kernels/accumulate.cpp src/kernels/ggml_blocks.cpp APPEND PROPERTY
  COMPILE_OPTIONS -ffp-contract=off)

# Two files see Eigen, without its LGPL parts and its threads.
list(TRANSFORM Eigen_INCLUDE_DIRS PREPEND -isystem OUTPUT_VARIABLE eigen_headers)
set(product src/sources/low_rank/matrix_product)
set_source_files_properties(${product}.cpp ${product}_avx2.cpp PROPERTIES
  COMPILE_OPTIONS "${eigen_headers}" COMPILE_DEFINITIONS "EIGEN_MPL2_ONLY;EIGEN_DONT_PARALLELIZE")
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set_property(SOURCE ${product}_avx2.cpp APPEND PROPERTY COMPILE_OPTIONS -mavx2 -mfma -O3)
endif()

# One file sees LevelDB. That is usually built without RTTI, so the classes that the file derives
# from and calls have none, for the linker or for UBSan.
set(leveldb_headers ${CKPT_LEVELDB_HEADERS} ${CKPT_SNAPPY_HEADERS})
list(REMOVE_ITEM leveldb_headers ${CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES})
list(TRANSFORM leveldb_headers PREPEND -isystem)
set_property(SOURCE src/formats/tensorflow/table.cpp PROPERTY COMPILE_OPTIONS
  -fno-rtti -fno-sanitize=vptr ${leveldb_headers})

# Some builds of xxHash can choose AVX2 or AVX-512 at run time, which doubles its speed.
include(CheckCXXSymbolExists)
set(CMAKE_REQUIRED_LIBRARIES PkgConfig::ckpt_libraries)
check_cxx_symbol_exists(XXH3_128bits_dispatch xxh_x86dispatch.h CKPT_XXHASH_DISPATCH)
if(CKPT_XXHASH_DISPATCH)
  set_source_files_properties(src/check/scan.cpp src/check/diff/measuring.cpp PROPERTIES
    COMPILE_DEFINITIONS CKPT_XXHASH_DISPATCH)
endif()

# The static runtime looks for the driver only when a device is first used. Just one file sees its
# headers, so that builds with and without it share all other objects.
if(ckpt_cuda_runtime)
  target_link_libraries(ckpt PRIVATE $<BUILD_INTERFACE:${ckpt_cuda_runtime}>
    $<INSTALL_INTERFACE:$<INSTALL_PREFIX>/${CMAKE_INSTALL_LIBDIR}/ckpt/libcudart_static.a> rt)
  set_source_files_properties(src/async/cuda_devices.cpp PROPERTIES
    COMPILE_DEFINITIONS CKPT_WITH_CUDA COMPILE_OPTIONS "${ckpt_cuda_options}")
endif()

# A module of its own, so that only a job that asks for MPI loads it.
file(RELATIVE_PATH modules_from_programs ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/ckpt)
set_source_files_properties(src/runtime/module_loader.cpp PROPERTIES
  COMPILE_DEFINITIONS CKPT_MODULES_FROM_PROGRAMS="${modules_from_programs}")
if(ckpt_has_mpi)
  add_library(ckpt_mpi MODULE src/distributed/mpi/module.cpp)
  ckpt_enable_warnings(ckpt_mpi)
  target_include_directories(ckpt_mpi PRIVATE include src)
  target_link_libraries(ckpt_mpi PRIVATE MPI::MPI_CXX)
  set_target_properties(ckpt_mpi PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  add_dependencies(ckpt ckpt_mpi)
endif()

# Likewise for URLs and for HDF5: loading libcurl, which HDF5 needs too, takes longer than all the
# rest of a start. Static builds have no such cost, so the portable packages have these inside.
#
# The module's code is in FOLDER/module. The file LOADER there loads it, unless the option SWITCH is
# on. PACKAGE is its imported target.
function(ckpt_add_module name)
  cmake_parse_arguments(PARSE_ARGV 1 module "" "FOLDER;LOADER;SWITCH;PACKAGE" LIBRARIES)
  file(GLOB sources CONFIGURE_DEPENDS ${module_FOLDER}/module/*.cpp)
  if(${module_SWITCH})
    set(name ${name}_objects)
    add_library(${name} OBJECT ${sources})
    target_sources(ckpt PRIVATE $<TARGET_OBJECTS:${name}>)
    target_link_libraries(ckpt PRIVATE ${module_LIBRARIES})
    set_source_files_properties(${module_FOLDER}/${module_LOADER} PROPERTIES
      COMPILE_DEFINITIONS ${module_SWITCH})
  else()
    add_library(${name} MODULE ${sources})
    set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
    add_dependencies(ckpt ${name})
  endif()
  ckpt_enable_warnings(${name})
  ckpt_compile_by_folder(${name})
  target_include_directories(${name} PRIVATE src include)
  target_link_libraries(${name} PRIVATE ${module_PACKAGE} ${module_LIBRARIES} Threads::Threads)
endfunction()

if(ckpt_network_libraries)
  ckpt_add_module(ckpt_net FOLDER src/storage/remote/http LOADER network.cpp
    SWITCH CKPT_NETWORK_BUILT_IN PACKAGE PkgConfig::ckpt_network LIBRARIES ${ckpt_network_libraries})
endif()
if(ckpt_hdf5_libraries)
  ckpt_add_module(ckpt_hdf5 FOLDER src/formats/keras/hdf5 LOADER library.cpp
    SWITCH CKPT_HDF5_BUILT_IN PACKAGE PkgConfig::ckpt_hdf5_package LIBRARIES ${ckpt_hdf5_libraries})
endif()

# Another project's programs may lie anywhere, and find the modules by their run path.
if(TARGET ckpt_mpi OR TARGET ckpt_net OR TARGET ckpt_hdf5)
  target_link_options(ckpt INTERFACE
    "$<INSTALL_INTERFACE:LINKER:-rpath=$<INSTALL_PREFIX>/${CMAKE_INSTALL_LIBDIR}/ckpt>")
  if(NOT PROJECT_IS_TOP_LEVEL)
    target_link_directories(ckpt INTERFACE $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}>)
  endif()
endif()

find_package(ZLIB REQUIRED)
pkg_check_modules(Highway REQUIRED IMPORTED_TARGET libhwy)
pkg_check_modules(Isal REQUIRED IMPORTED_TARGET libisal)
pkg_check_modules(Re2 REQUIRED IMPORTED_TARGET re2)
pkg_check_modules(XxHash REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(Zstd REQUIRED IMPORTED_TARGET libzstd)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER sources EXCLUDE REGEX "/src/distributed/mpi/[^/]*$")
add_library(ckpt STATIC ${sources})
add_library(ckpt::ckpt ALIAS ckpt)
ckpt_enable_warnings(ckpt)
target_compile_features(ckpt PUBLIC cxx_std_20)
target_include_directories(ckpt PUBLIC include PRIVATE src)
target_link_libraries(ckpt PRIVATE
  ckpt_proto fmt::fmt nlohmann_json::nlohmann_json Threads::Threads ZLIB::ZLIB
  PkgConfig::Highway PkgConfig::Isal PkgConfig::Re2 PkgConfig::XxHash PkgConfig::Zstd
  ${CMAKE_DL_LIBS})

set_source_files_properties(src/io/workers.cpp PROPERTIES
  COMPILE_DEFINITIONS CKPT_VERSION="${PROJECT_VERSION}")
# The compiler may turn a choice between floats into a vector select only if none of them traps.
file(GLOB kernels src/kernels/*.cpp)
set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS -fno-trapping-math)

# Some builds of xxHash can choose AVX2 or AVX-512 at run time, which doubles its speed.
include(CheckCXXSymbolExists)
set(CMAKE_REQUIRED_LIBRARIES PkgConfig::XxHash)
check_cxx_symbol_exists(XXH3_128bits_dispatch xxh_x86dispatch.h CKPT_XXHASH_DISPATCH)
if(CKPT_XXHASH_DISPATCH)
  set_source_files_properties(src/ops/scan.cpp PROPERTIES COMPILE_DEFINITIONS CKPT_XXHASH_DISPATCH)
endif()

# The static runtime looks for the driver only when a device is first used. Just one file sees its
# headers, so that builds with and without it share all other objects.
if(CKPT_WITH_CUDA)
  find_package(CUDAToolkit QUIET)
endif()
if(CKPT_WITH_CUDA AND CUDAToolkit_FOUND)
  target_link_libraries(ckpt PRIVATE $<TARGET_FILE:CUDA::cudart_static> rt)
  list(TRANSFORM CUDAToolkit_INCLUDE_DIRS PREPEND -isystem OUTPUT_VARIABLE cuda_includes)
  set_source_files_properties(src/training/cuda_devices.cpp PROPERTIES
    COMPILE_DEFINITIONS CKPT_WITH_CUDA COMPILE_OPTIONS "${cuda_includes}")
endif()

# A module of its own, so that only a job that asks for MPI loads it.
file(RELATIVE_PATH modules_from_programs ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/ckpt)
set_source_files_properties(src/distributed/mpi_loader.cpp PROPERTIES
  COMPILE_DEFINITIONS CKPT_MODULES_FROM_PROGRAMS="${modules_from_programs}")
if(CKPT_WITH_MPI)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI QUIET COMPONENTS CXX)
endif()
if(CKPT_WITH_MPI AND MPI_CXX_FOUND)
  add_library(ckpt_mpi MODULE src/distributed/mpi/module.cpp)
  ckpt_enable_warnings(ckpt_mpi)
  target_include_directories(ckpt_mpi PRIVATE include src)
  target_link_libraries(ckpt_mpi PRIVATE MPI::MPI_CXX)
  set_target_properties(ckpt_mpi PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  add_dependencies(ckpt ckpt_mpi)
endif()

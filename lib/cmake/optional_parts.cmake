# Looks for CUDA, MPI, the network's libraries and HDF5, and sets ckpt_cuda_runtime,
# ckpt_cuda_options, ckpt_has_mpi, ckpt_network_libraries and ckpt_hdf5_libraries. One that is
# absent, broken or half installed is left out with a message.
set(CKPT_CUDA_ROOT "" CACHE PATH "A folder with CUDA's include and lib folders, if not nvcc's")

function(ckpt_leave_out part cause)
  message(NOTICE "ckpt is built without ${part}, since ${cause}. -DCKPT_WITH_${part}=OFF hides this.")
endfunction()

# Only the runtime is needed, and not nvcc, without which CMake's own search finds nothing.
function(ckpt_find_cuda)
  # A project that has enabled CUDA gets the runtime of its own compiler.
  find_program(ckpt_nvcc NAMES ${CMAKE_CUDA_COMPILER} nvcc HINTS ${CUDAToolkit_ROOT}
               PATH_SUFFIXES bin NO_CACHE)
  if(ckpt_nvcc)
    file(REAL_PATH ${ckpt_nvcc} nvcc)
    cmake_path(SET nvcc_root NORMALIZE ${nvcc}/../..)
  endif()
  if(CKPT_CUDA_ROOT)
    set(places HINTS ${CKPT_CUDA_ROOT} NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH)
  else()
    set(places HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ${nvcc_root} ENV CUDA_PATH
               PATHS /usr/local/cuda)
  endif()
  set(targets targets/${CMAKE_SYSTEM_PROCESSOR}-linux targets/sbsa-linux)
  list(TRANSFORM targets APPEND /include OUTPUT_VARIABLE includes)
  list(TRANSFORM targets APPEND /lib OUTPUT_VARIABLE libraries)
  # Not cached, so that naming another folder takes effect.
  find_path(ckpt_headers cuda_runtime_api.h ${places} PATH_SUFFIXES include ${includes} NO_CACHE)
  find_library(ckpt_runtime cudart_static ${places} PATH_SUFFIXES lib64 lib ${libraries} NO_CACHE)
  if(NOT ckpt_headers OR NOT ckpt_runtime)
    ckpt_leave_out(CUDA "cuda_runtime_api.h and libcudart_static.a were not both found")
    return()
  endif()
  # Naming /usr/include again, where Debian has them, would hide it from the C++ library.
  set(options "")
  string(REGEX REPLACE "/$" "" ckpt_headers ${ckpt_headers})
  if(NOT ckpt_headers IN_LIST CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES)
    set(options -isystem${ckpt_headers})
  endif()
  try_compile(CKPT_CUDA_WORKS ${CMAKE_CURRENT_BINARY_DIR}/probes/cuda
              ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/probes/cuda.cpp COMPILE_DEFINITIONS ${options}
              LINK_LIBRARIES ${ckpt_runtime} Threads::Threads ${CMAKE_DL_LIBS} rt)
  if(CKPT_CUDA_WORKS)
    set(ckpt_cuda_runtime ${ckpt_runtime} PARENT_SCOPE)
    set(ckpt_cuda_options "${options}" PARENT_SCOPE)
  else()
    ckpt_leave_out(CUDA "a small program does not build with ${ckpt_runtime}, or that is older than 11.3")
  endif()
endfunction()

# CMake's own search stops with an error at a compiler wrapper whose headers are not installed.
function(ckpt_find_mpi)
  find_program(ckpt_wrapper NAMES ${MPI_CXX_COMPILER} mpicxx mpic++ NO_CACHE
               HINTS ${MPI_HOME} ENV MPI_HOME ENV I_MPI_ROOT PATH_SUFFIXES bin)
  if(ckpt_wrapper)
    file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/probes)
    execute_process(COMMAND ${ckpt_wrapper} -E -o ${CMAKE_CURRENT_BINARY_DIR}/probes/mpi.ii
                            ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/probes/mpi.cpp
                    RESULT_VARIABLE failed OUTPUT_QUIET ERROR_QUIET)
    if(failed)
      ckpt_leave_out(MPI "${ckpt_wrapper} cannot compile with mpi.h; MPI's headers may not be installed")
      return()
    endif()
  endif()
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI QUIET COMPONENTS CXX)
  if(MPI_CXX_FOUND)
    set(ckpt_has_mpi ON PARENT_SCOPE)
  else()
    ckpt_leave_out(MPI "no working MPI was found")
  endif()
endfunction()

function(ckpt_find_network)
  pkg_check_modules(ckpt_network QUIET IMPORTED_TARGET libcurl libssl libcrypto expat)
  if(NOT ckpt_network_FOUND)
    ckpt_leave_out(NETWORK "pkg-config does not find all of libcurl, libssl, libcrypto and expat")
    return()
  endif()
  # Not the imported target, with which a folder that is gone would stop CMake.
  list(TRANSFORM ckpt_network_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE options)
  try_compile(CKPT_NETWORK_WORKS ${CMAKE_CURRENT_BINARY_DIR}/probes/network
              ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/probes/network.cpp COMPILE_DEFINITIONS ${options}
              LINK_LIBRARIES ${ckpt_network_LINK_LIBRARIES} Threads::Threads ${CMAKE_DL_LIBS})
  if(CKPT_NETWORK_WORKS)
    set(ckpt_network_libraries ${ckpt_network_LINK_LIBRARIES} PARENT_SCOPE)
  else()
    ckpt_leave_out(NETWORK "a small program does not build with libcurl, OpenSSL and expat, or libcurl is older than 7.78")
  endif()
endfunction()

function(ckpt_find_hdf5)
  pkg_check_modules(ckpt_hdf5_package QUIET IMPORTED_TARGET hdf5)
  if(NOT ckpt_hdf5_package_FOUND)
    ckpt_leave_out(HDF5 "pkg-config does not find hdf5")
    return()
  endif()
  # A static build needs zlib after it, and CMake would name the target ZLIB::ZLIB only once.
  set(libraries ${ckpt_hdf5_package_LINK_LIBRARIES} ${ZLIB_LIBRARIES} Threads::Threads
      ${CMAKE_DL_LIBS} m)
  list(TRANSFORM ckpt_hdf5_package_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE options)
  try_compile(CKPT_HDF5_WORKS ${CMAKE_CURRENT_BINARY_DIR}/probes/hdf5
              ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/probes/hdf5.cpp COMPILE_DEFINITIONS ${options}
              LINK_LIBRARIES ${libraries})
  if(CKPT_HDF5_WORKS)
    set(ckpt_hdf5_libraries ${libraries} PARENT_SCOPE)
  else()
    ckpt_leave_out(HDF5 "a small program does not build with HDF5, or that is older than 1.10.5")
  endif()
endfunction()

if(CKPT_WITH_HDF5)
  ckpt_find_hdf5()
endif()
if(CKPT_WITH_NETWORK)
  ckpt_find_network()
endif()
if(CKPT_WITH_CUDA)
  ckpt_find_cuda()
endif()
if(CKPT_WITH_MPI)
  ckpt_find_mpi()
endif()

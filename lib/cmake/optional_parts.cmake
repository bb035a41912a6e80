# Looks for CUDA and MPI, and sets ckpt_cuda_runtime and ckpt_has_mpi for those that work. One that
# is absent, broken or half installed is left out with a message.
set(CKPT_CUDA_ROOT "" CACHE PATH "A folder with CUDA's include and lib folders, if not nvcc's")

function(ckpt_leave_out part cause)
  message(NOTICE "ckpt is built without ${part}, since ${cause}. -DCKPT_WITH_${part}=OFF hides this.")
endfunction()

# Only the runtime is needed, and not nvcc, without which CMake's own search finds nothing.
function(ckpt_find_cuda)
  find_program(CKPT_NVCC nvcc HINTS ${CUDAToolkit_ROOT} PATH_SUFFIXES bin)
  if(CKPT_NVCC)
    file(REAL_PATH ${CKPT_NVCC} nvcc)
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
  find_path(CKPT_CUDA_INCLUDE_DIR cuda_runtime_api.h ${places} PATH_SUFFIXES include ${includes})
  find_library(CKPT_CUDA_RUNTIME cudart_static ${places} PATH_SUFFIXES lib64 lib ${libraries})
  if(NOT CKPT_CUDA_INCLUDE_DIR OR NOT CKPT_CUDA_RUNTIME)
    ckpt_leave_out(CUDA "cuda_runtime_api.h and libcudart_static.a were not both found")
    return()
  endif()
  try_compile(CKPT_CUDA_WORKS ${CMAKE_CURRENT_BINARY_DIR}/probes/cuda
              ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/probes/cuda.cpp
              COMPILE_DEFINITIONS -isystem${CKPT_CUDA_INCLUDE_DIR}
              LINK_LIBRARIES ${CKPT_CUDA_RUNTIME} Threads::Threads ${CMAKE_DL_LIBS} rt)
  if(CKPT_CUDA_WORKS)
    set(ckpt_cuda_runtime ${CKPT_CUDA_RUNTIME} PARENT_SCOPE)
  else()
    ckpt_leave_out(CUDA "a small program does not build with ${CKPT_CUDA_RUNTIME}")
    unset(CKPT_CUDA_INCLUDE_DIR CACHE)
    unset(CKPT_CUDA_RUNTIME CACHE)
  endif()
endfunction()

# CMake's own search stops with an error at a compiler wrapper whose headers are not installed.
function(ckpt_find_mpi)
  find_program(wrapper NAMES ${MPI_CXX_COMPILER} mpicxx mpic++ NO_CACHE
               HINTS ${MPI_HOME} ENV MPI_HOME ENV I_MPI_ROOT PATH_SUFFIXES bin)
  if(wrapper)
    file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/probes)
    execute_process(COMMAND ${wrapper} -E -o ${CMAKE_CURRENT_BINARY_DIR}/probes/mpi.ii
                            ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/probes/mpi.cpp
                    RESULT_VARIABLE failed OUTPUT_QUIET ERROR_QUIET)
    if(failed)
      ckpt_leave_out(MPI "${wrapper} cannot compile with mpi.h; MPI's headers may not be installed")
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

if(CKPT_WITH_CUDA)
  ckpt_find_cuda()
endif()
if(CKPT_WITH_MPI)
  ckpt_find_mpi()
endif()

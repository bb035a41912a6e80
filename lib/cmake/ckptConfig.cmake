include(${CMAKE_CURRENT_LIST_DIR}/ckptDependencies.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/ckptTargets.cmake)

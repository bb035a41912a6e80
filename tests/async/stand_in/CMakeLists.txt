# The library's own CUDA code and the tests for a GPU, with a stand-in in place of the runtime.
if(NOT ckpt_cuda_runtime)
  add_test(NAME "The stand-in for CUDA" COMMAND ${CMAKE_COMMAND} -E echo
           "SKIPPED: built without CUDA")
  set_tests_properties("The stand-in for CUDA" PROPERTIES SKIP_REGULAR_EXPRESSION "SKIPPED: ")
  return()
endif()

set(under_test ${PROJECT_SOURCE_DIR}/lib/src/async/cuda_devices.cpp)
add_executable(ckpt_stand_in_tests ${under_test} runtime.cpp machine_cases.cpp ../cuda_test.cpp
               ../../support/catch_main.cpp ../../support/helpers.cpp ../../support/memory_store.cpp)
foreach(property COMPILE_OPTIONS INCLUDE_DIRECTORIES LINK_LIBRARIES)
  get_target_property(value ckpt_tests ${property})
  set_target_properties(ckpt_stand_in_tests PROPERTIES ${property} "${value}")
endforeach()
set_source_files_properties(${under_test} runtime.cpp PROPERTIES
  COMPILE_DEFINITIONS CKPT_WITH_CUDA COMPILE_OPTIONS "${ckpt_cuda_options}")

# With the stand-in, a test that skips has failed.
catch_discover_tests(ckpt_stand_in_tests TEST_PREFIX "Stand-in for "
                     PROPERTIES FAIL_REGULAR_EXPRESSION "SKIPPED: " TIMEOUT 600)

find_package(Catch2 REQUIRED)
find_package(rapidcheck REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp support/*.cpp)
add_executable(ckpt_tests ${sources} async/cuda_driver.cpp fuzz/targets.cpp)
ckpt_enable_warnings(ckpt_tests)
# The tests spend their time in the library, which is optimised whatever they are.
target_compile_options(ckpt_tests PRIVATE -O0)
target_include_directories(ckpt_tests PRIVATE . ${PROJECT_SOURCE_DIR}/lib/src)
target_link_libraries(ckpt_tests PRIVATE ckpt::ckpt fmt::fmt rapidcheck Threads::Threads
                      ${CMAKE_DL_LIBS})
# Where the modules are.
set_target_properties(ckpt_tests PROPERTIES BUILD_RPATH ${PROJECT_BINARY_DIR})
if(Catch2_VERSION VERSION_LESS 3)
  target_link_libraries(ckpt_tests PRIVATE Catch2::Catch2)
else()
  target_link_libraries(ckpt_tests PRIVATE Catch2::Catch2WithMain)
endif()

# It links only where the compiler has libFuzzer, so scripts/fuzz alone builds it.
add_executable(ckpt_fuzz EXCLUDE_FROM_ALL fuzz/main.cpp fuzz/targets.cpp)
ckpt_enable_warnings(ckpt_fuzz)
target_include_directories(ckpt_fuzz PRIVATE . ${PROJECT_SOURCE_DIR}/lib/src)
target_link_libraries(ckpt_fuzz PRIVATE ckpt::ckpt)
set_target_properties(ckpt_fuzz PROPERTIES BUILD_RPATH ${PROJECT_BINARY_DIR})
target_link_options(ckpt_fuzz PRIVATE -fsanitize=fuzzer)

# They run in this folder, and find their files from there.
include(Catch)
catch_discover_tests(ckpt_tests WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
                     PROPERTIES SKIP_REGULAR_EXPRESSION "SKIPPED: " TIMEOUT 600)
add_subdirectory(async/stand_in)

find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(ckpt_app ${sources})
ckpt_enable_warnings(ckpt_app)
target_link_libraries(ckpt_app PRIVATE ckpt::ckpt CLI11::CLI11 fmt::fmt)
set_target_properties(ckpt_app PROPERTIES
  OUTPUT_NAME ckpt RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# Parsing arguments takes no time to run, and half a minute to optimise.
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_OPTIONS -O1)

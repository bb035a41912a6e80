find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS cli/*.cpp cli/completion/*.cpp)
add_library(ckpt_command_line OBJECT ${sources})
ckpt_enable_warnings(ckpt_command_line)
target_include_directories(ckpt_command_line PUBLIC .)
target_link_libraries(ckpt_command_line PUBLIC ckpt::ckpt fmt::fmt PRIVATE CLI11::CLI11)
# Parsing arguments takes no time to run, and half a minute to optimise.
target_compile_options(ckpt_command_line PRIVATE -O1)

file(GLOB sources CONFIGURE_DEPENDS commands/*.cpp pages/*.cpp report/*.cpp terminal/*.cpp)
add_executable(ckpt_app main.cpp ${sources})
ckpt_enable_warnings(ckpt_app)
ckpt_compile_by_folder(ckpt_app)
include(pages/embed.cmake)
ckpt_embed_pages(ckpt_app diff inspect scan)
target_link_libraries(ckpt_app PRIVATE ckpt_command_line)
set_target_properties(ckpt_app PROPERTIES
  OUTPUT_NAME ckpt RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# The man page and the completions, from the parser's own options.
file(GLOB sources CONFIGURE_DEPENDS cli/reference/*.cpp)
add_executable(ckpt_reference ${sources})
ckpt_enable_warnings(ckpt_reference)
target_link_libraries(ckpt_reference PRIVATE ckpt_command_line)
set(reference ${PROJECT_BINARY_DIR}/reference)
add_custom_command(OUTPUT ${reference}/ckpt.1 ${reference}/ckpt ${reference}/_ckpt
                          ${reference}/ckpt.fish
                   COMMAND ckpt_reference ${reference} DEPENDS ckpt_reference)
add_custom_target(ckpt_reference_files ALL DEPENDS ${reference}/ckpt.1)

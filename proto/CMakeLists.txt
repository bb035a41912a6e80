# Newer protobuf needs its own package, which brings Abseil; Debian 12's has none.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf REQUIRED)
endif()

add_library(ckpt_proto STATIC oneflow_meta.proto paddle_program.proto)
protobuf_generate(TARGET ckpt_proto)
target_include_directories(ckpt_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(ckpt_proto PUBLIC protobuf::libprotobuf)


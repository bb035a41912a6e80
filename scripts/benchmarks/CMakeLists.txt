# The physical limits that scripts/bench measures against. They are tuned to the machine.
add_executable(ckpt_bare EXCLUDE_FROM_ALL bare.cpp)
ckpt_enable_warnings(ckpt_bare)
target_compile_options(ckpt_bare PRIVATE -march=native)
target_link_libraries(ckpt_bare PRIVATE Threads::Threads PkgConfig::ckpt_libraries)

add_executable(ckpt_empty EXCLUDE_FROM_ALL empty.cpp)
target_link_libraries(ckpt_empty PRIVATE ckpt::ckpt)
target_link_options(ckpt_empty PRIVATE LINKER:--no-as-needed)

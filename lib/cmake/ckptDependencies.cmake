# What the library links to. Its own build and its installed package both find them here.
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_package(fmt REQUIRED)

# Newer protobuf needs its own package, which brings Abseil; Debian 12's has none.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf REQUIRED)
endif()

find_package(PkgConfig REQUIRED)
pkg_check_modules(ckpt_libraries REQUIRED QUIET IMPORTED_TARGET icu-uc libisal re2 libxxhash libzstd)

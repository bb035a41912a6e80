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

# Sets NAME_LIBRARY and NAME_HEADERS. CMake alone pairs conda's library with the system's headers.
function(ckpt_find_with_headers name library header)
  find_library(${name}_LIBRARY ${library} REQUIRED)
  cmake_path(GET ${name}_LIBRARY PARENT_PATH folder)
  find_path(${name}_HEADERS ${header} HINTS ${folder}/../include REQUIRED)
endfunction()

# Each shared library slows every start, so LevelDB and Snappy are linked statically where archives
# lie beside them. The library also goes into shared objects. Debian's archives are not compiled for
# those, and fit only while their symbols are hidden.
function(ckpt_find_leveldb)
  ckpt_find_with_headers(CKPT_LEVELDB leveldb leveldb/table.h)
  ckpt_find_with_headers(CKPT_SNAPPY snappy snappy.h)
  set(libraries ${CKPT_LEVELDB_LIBRARY} ${CKPT_SNAPPY_LIBRARY})
  list(TRANSFORM libraries REPLACE "\\.so$" .a OUTPUT_VARIABLE archives)
  list(APPEND archives -Wl,--exclude-libs=libleveldb.a -Wl,--exclude-libs=libsnappy.a)

  include(CheckCXXSourceCompiles)
  set(CMAKE_POSITION_INDEPENDENT_CODE OFF)  # For a program, that would mean -fPIE.
  set(CMAKE_REQUIRED_FLAGS -fPIC)
  set(CMAKE_REQUIRED_INCLUDES ${CKPT_LEVELDB_HEADERS})
  set(CMAKE_REQUIRED_LINK_OPTIONS -shared)
  set(CMAKE_REQUIRED_LIBRARIES ${archives} Threads::Threads)
  set(CMAKE_REQUIRED_QUIET ON)
  check_cxx_source_compiles([[
    #include <leveldb/options.h>
    #include <leveldb/table.h>
    int main() { return leveldb::Table::Open(leveldb::Options(), nullptr, 0, nullptr).ok(); }
  ]] CKPT_LEVELDB_ARCHIVES_FIT)
  if(CKPT_LEVELDB_ARCHIVES_FIT)
    set(libraries ${archives})
  endif()
  add_library(ckpt::leveldb INTERFACE IMPORTED)
  target_link_libraries(ckpt::leveldb INTERFACE ${libraries} Threads::Threads)
endfunction()

if(NOT TARGET ckpt::leveldb)
  ckpt_find_leveldb()
endif()

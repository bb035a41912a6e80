# shellcheck shell=bash
# Adds the libraries of TensorFlow's, Keras's and Flax's files to the prefix that libraries.sh has
# made. Expects libraries.sh and adding.sh to be loaded.
: "${prefix:?}"

# Debian's CMake file has two rules for the archive, unless it also makes a shared library.
build_snappy() {
  sed -i 's/OUTPUT_NAME snappy)/OUTPUT_NAME snappy-again)/' CMakeLists.txt
  cmake_install -DSNAPPY_BUILD_{TESTS,BENCHMARKS}=OFF
}

# Only what reads a table.
build_leveldb() {
  compile_archive leveldb g++ -I. -Iinclude "-I$prefix/include" -DLEVELDB_PLATFORM_POSIX \
    -DLEVELDB_HAS_PORT_CONFIG_H=0 -DHAVE_{SNAPPY,O_CLOEXEC}=1 -- \
    table/{block,filter_block,format,iterator,table,two_level_iterator}.cc \
    util/{coding,comparator,crc32c,env,env_posix,logging,options,status}.cc
  cp -r include/leveldb "$prefix/include"
}

# The C library alone, with zlib for its filter.
build_hdf5() {
  # One of its probes expects to run in the build folder.
  sed -i "s|RUN_OUTPUT_VARIABLE OUTPUT_VAR|& WORKING_DIRECTORY $PWD/built|" config/cmake/ConfigureChecks.cmake
  cmake_install_c -DHDF5_BUILD_{CPP_LIB,EXAMPLES,HL_LIB,TOOLS,UTILS}=OFF \
    -DHDF5_ENABLE_{ALL_WARNINGS,EMBEDDED_LIBINFO,SZIP_SUPPORT}=OFF -DHDF5_ENABLE_Z_LIB_SUPPORT=ON \
    -DHDF5_DISABLE_COMPILER_WARNINGS=ON -DCMAKE_BUILD_TYPE=Release -DCMAKE_C_FLAGS_RELEASE=-Wno-implicit-int
  describe hdf5 hdf5
}

# It has only headers.
add_msgpack() {
  debian_arch=amd64 debian download libmsgpack-cxx-dev
  dpkg-deb --extract libmsgpack-cxx-dev_*.deb msgpack
  cp -r msgpack/usr/include "$prefix"
  sed '\|^Files: debian|,/^$/d; /^License: GPL/,$d' msgpack/usr/share/doc/*/copyright >msgpack/licence
  add_notice msgpack-cxx msgpack/licence
}

build_formats_libraries() {
  add_libraries snappy:COPYING leveldb:LICENSE hdf5:COPYING
  add_msgpack
}

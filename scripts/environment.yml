# Everything that building and testing need, for people without root:
#   micromamba create -f scripts/environment.yml && micromamba run -n ckpt scripts/test
name: ckpt
channels:
  - conda-forge
dependencies:
  - cxx-compiler
  - cmake
  - ninja
  - ccache
  - pkg-config
  - cli11
  - eigen
  - fmt
  - isa-l
  - libhwy
  - libprotobuf
  - nlohmann_json
  - re2
  - xxhash
  - zlib
  - zstd
  - icu
  - libcurl
  - openssl
  - expat
  - leveldb
  - snappy
  - msgpack-cxx
  - hdf5
  - openmpi
  - catch2
  - rapidcheck
  - pytest
  - boto3
  - time

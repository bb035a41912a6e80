# shellcheck shell=bash
# Builds every library that the portable packages link: static, position-independent, and against
# glibc 2.28. The sources are Debian 12's, so they are the versions that the usual build tests.
# Expects scripts/lib/portable.sh to be loaded, and use_portable_tools to have run.
: "${notices:?}" "${root:?}"

# To link another library, add its source package and its licence here, and a `build_` function.
source_packages=(
  cli11:LICENSE eigen3:COPYING.MPL2 fmtlib:LICENSE.rst highway:LICENSE icu:LICENSE libisal:LICENSE
  libzstd:LICENSE nlohmann-json3:LICENSE.MIT protobuf:LICENSE re2:LICENSE xxhash:LICENSE zlib:LICENSE
)
cuda_wheels=(nvidia-cuda-runtime==13.0.96 nvidia-cuda-crt==13.0.88)

prefix=$CKPT_PORTABLE_PREFIX
arch=$CKPT_PORTABLE_ARCH
cross=$CKPT_PORTABLE_TOOLS/bin/$arch-conda-linux-gnu
flags=(-O2 -fPIC -DNDEBUG -fvisibility=hidden -ffunction-sections -fdata-sections)

# describe NAME: a pkg-config file, by which CMake finds lib/libNAME.a.
describe() {
  printf 'Name: %s\nDescription:\nVersion: 0\nCflags: -I%s\nLibs: -L%s %s\n' \
    "$1" "$prefix/include" "$prefix/lib" "${2:+-l$2}" >"$prefix/lib/pkgconfig/$1.pc"
}

# compile_archive NAME COMPILER OPTION... -- SOURCE...
compile_archive() {
  local name=$1 command=("$cross-$2" "${flags[@]}" -c)
  shift 2
  while [ "$1" != -- ]; do
    command+=("$1")
    shift
  done
  printf '%s\n' "${@:2}" | xargs -P "$(nproc)" -n 4 "${command[@]}"
  "$cross-ar" rcs "$prefix/lib/lib$name.a" ./*.o
}

# cmake_install OPTION...
cmake_install() {
  cmake -S . -B built -G Ninja --toolchain "$root/scripts/portable/toolchain.cmake" \
    -DCMAKE_BUILD_TYPE=None "-DCMAKE_CXX_FLAGS=${flags[*]}" "-DCMAKE_INSTALL_PREFIX=$prefix" \
    -DCMAKE_INSTALL_LIBDIR=lib -DBUILD_SHARED_LIBS=OFF -DBUILD_TESTING=OFF "$@"
  cmake --build built --target install --parallel "$(nproc)"
}

build_cli11() { cmake_install -DCLI11_BUILD_{TESTS,EXAMPLES,DOCS}=OFF; }
build_fmtlib() { cmake_install -DFMT_{TEST,DOC}=OFF; }
build_nlohmann-json3() { cmake_install -DJSON_BuildTests=OFF; }

# Its licence asks that we say where its source is.
build_eigen3() {
  cp -r Eigen "$prefix/include"
  describe eigen3
  printf '\nEigen is used unchanged. Its source is at https://eigen.tuxfamily.org.\n' >>"$prefix/$notices"
}

build_highway() {
  cp -r hwy "$prefix/include"
  describe libhwy
}

# Only the converters between Unicode's own encodings, which need none of ICU's data.
build_icu() {
  compile_archive icuuc g++ -Isource/common -DU_{COMMON,STATIC}_IMPLEMENTATION -DU_ENABLE_DYLOAD=0 \
    -DUCONFIG_NO_{LEGACY_CONVERSION,FILE_IO,NORMALIZATION,SERVICE}=1 -- source/stubdata/*.cpp \
    source/common/{ucnv,ucnv_{bld,cb,cnv,err,io,u7,u8,u16,u32},ucnvbocu,ucnvlat1,ucnvscsu}.cpp \
    source/common/{charstr,cmemory,cstring,putil,stringpiece,uarrsort,ucln_cmn,ucmndata}.cpp \
    source/common/{udata,udatamem,uenum,uhash,uinvchar,umapfile,umath,umutex,uobject}.cpp \
    source/common/{ustr_cnv,ustring,ustrtrns,utf_impl,utrace,utypes}.cpp
  cp -r source/common/unicode "$prefix/include"
  describe icu-uc icuuc
}

build_libisal() {
  make -f Makefile.unx -j "$(nproc)" lib "host_cpu=$arch" "arch=${arch#x86_64}" DEBUG= DEBUG_nasm= \
    "CC=$cross-gcc ${flags[*]}" "AR=$cross-ar" 'units=crc igzip'
  cp bin/isa-l.a "$prefix/lib/libisal.a"
  cp -r include "$prefix/include/isa-l"
  describe libisal isal
}

build_libzstd() {
  compile_archive zstd gcc -O3 -- lib/{common,decompress}/*.c lib/decompress/*.S
  cp lib/zstd{,_errors}.h "$prefix/include"
  describe libzstd zstd
}

# Without its own CMake package, which would name a protoc; the system's has the same version.
build_protobuf() {
  cmake -S . -B built -G Ninja --toolchain "$root/scripts/portable/toolchain.cmake" \
    -DCMAKE_BUILD_TYPE=None "-DCMAKE_CXX_FLAGS=${flags[*]}" \
    -Dprotobuf_{BUILD_TESTS,BUILD_PROTOC_BINARIES,WITH_ZLIB,INSTALL}=OFF
  cmake --build built --target libprotobuf --parallel "$(nproc)"
  cp built/libprotobuf.a "$prefix/lib"
  cd src || return
  find google \( -name '*.h' -o -name '*.inc' \) -exec cp --parents -t "$prefix/include" {} +
}

# Debian's source leaves out the generated tables.
build_re2() {
  make REBUILD_TABLES=1 re2/{perl_groups,unicode_casefold,unicode_groups}.cc
  cmake_install -DRE2_BUILD_TESTING=OFF
  describe re2 re2
}

build_xxhash() {
  local sources=(xxhash.c)
  [ "$arch" != x86_64 ] || sources+=(xxh_x86dispatch.c)
  compile_archive xxhash gcc -O3 -- "${sources[@]}"
  cp "${sources[@]/%.c/.h}" "$prefix/include"
  describe libxxhash xxhash
}

build_zlib() {
  CC=$cross-gcc AR=$cross-ar RANLIB=$cross-ranlib CFLAGS="${flags[*]} -O3" \
    ./configure --static "--prefix=$prefix"
  make -j "$(nproc)" install
}

# add_notice TITLE FILE
add_notice() {
  printf '\n\n======== %s\n\n' "$1" | cat - "$2" >>"$prefix/$notices"
}

# apt-get on Debian 12's packages and sources, from this machine's mirror, with state of its own.
debian() {
  apt-get -qq -o "Dir::Etc::SourceList=$PWD/apt.list" -o Dir::Etc::SourceParts=- \
    -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o "APT::Sandbox::User=$(id -un)" \
    -o "APT::Architectures::=$debian_arch" "$@"
}

fetch_from_debian() {
  local mirror debian_arch=amd64
  [ "$arch" != aarch64 ] || debian_arch=arm64
  mirror=$(debian_mirror bookworm)
  [ -n "$mirror" ] || die "the portable packages are built on Debian 12, after apt-get update"
  printf '%s [arch=%s] %s bookworm main\n' \
    deb "$debian_arch" "$mirror" deb-src "$debian_arch" "$mirror" >apt.list
  mkdir -p lists/partial
  debian update
  debian source --only-source "${source_packages[@]%:*}"
  # These stay out of the packages: two are for the tests, and the MPI module only names the others.
  debian download {catch2,librapidcheck-dev,libopenmpi-dev,libopenmpi3}":$debian_arch"
  for package in ./*.deb; do dpkg-deb --extract "$package" binaries; done
  cp -r binaries/usr/{include,lib} "$prefix"
}

fetch_cuda_runtime() {
  "$CKPT_PORTABLE_TOOLS/bin/python" -m pip install -q --no-deps --target cuda --only-binary :all: \
    --platform "manylinux2014_$arch" "${cuda_wheels[@]}"
  cp -r cuda/nvidia/cu13 "$prefix/cuda"
  add_notice "${cuda_wheels[0]/==/-}" cuda/nvidia_cuda_runtime-*/licenses/License.txt
}

# In an empty working folder.
build_libraries() {
  mkdir -p "$prefix"/{include,lib/pkgconfig}
  echo "ckpt's portable packages contain these libraries, each under its own terms." >"$prefix/$notices"
  fetch_from_debian
  for entry in "${source_packages[@]}"; do
    local name=${entry%:*} folder
    folder=$(echo "$name"-*/)
    add_notice "${folder%/}" "$folder/${entry#*:}"
    (cd "$folder" && "build_$name")
  done
  fetch_cuda_runtime
  add_notice "libstdc++ and libgcc, under the GPL 3 with this exception" \
    "$CKPT_PORTABLE_TOOLS/share/licenses/gcc/RUNTIME.LIBRARY.EXCEPTION"
}

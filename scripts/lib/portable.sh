# shellcheck shell=bash
# Builds that run on any Linux with glibc 2.28: the tools, the build, the tarball and the wheels.
# Expects common.sh to be loaded. ARCH is x86_64 or aarch64, and this machine is an x86_64.
: "${cache:?}" "${root:?}" "${warnings_as_errors:?}"

portable=$cache/portable
packages=$root/build/packages
notices=THIRD-PARTY-NOTICES.txt
wheel_tools=(scikit-build-core==1.2.1 nanobind==3.1.0)

# conda_environment NAME ARCH PACKAGE...: a cached environment in $portable/NAME.
conda_environment() {
  local name=portable/$1 platform=linux-${2/x86_/}
  shift 2
  environment_is_current "$name" "$*" && return
  say "making the $name environment"
  rm -rf "${cache:?}/$name"
  micromamba create -q -y -p "$cache/$name" --platform "$platform" --no-pyc -c conda-forge "$@"
  echo "$*" >"$cache/$name/.recipe"
}

# portable_python ARCH VERSION: prints the prefix of a Python that runs on old systems too.
portable_python() {
  conda_environment "python$2-$1" "$1" "python=$2" pip libstdcxx >&2
  echo "$portable/python$2-$1"
}

require_portable_machine() {
  if [ "$(uname -m)" != x86_64 ] || ! grep -qsx VERSION_CODENAME=bookworm /etc/os-release ||
    ! command -v micromamba >/dev/null; then
    die "the portable packages are built on Debian 12 for x86_64, with micromamba on PATH"
  fi
}

# use_portable_tools ARCH: for a subshell, since it changes PATH.
use_portable_tools() {
  local platform=linux-${1/x86_/}
  require_portable_machine
  install_build_packages
  install_packages dpkg-dev make perl unicode-data
  [ "$1" = x86_64 ] || install_packages qemu-user-static
  conda_environment "tools-$1" x86_64 "gxx_impl_$platform=14.3" "sysroot_$platform=2.28" \
    cmake=3.31 nasm python=3.12 pip six
  export CKPT_PORTABLE_ARCH=$1 CKPT_PORTABLE_TOOLS=$portable/tools-$1
  export CKPT_PORTABLE_PREFIX=$portable/libraries-$1
  # They would make every program search this machine's environment for libraries.
  rm -f "$CKPT_PORTABLE_TOOLS"/lib/gcc/*/*/specs
  PATH=$CKPT_PORTABLE_TOOLS/bin:$PATH
  unset CC CXX CFLAGS CXXFLAGS CPPFLAGS LDFLAGS CMAKE_PREFIX_PATH
  portable_options=(
    "-DCMAKE_TOOLCHAIN_FILE=$root/scripts/portable/toolchain.cmake" "-D$warnings_as_errors"
    "-DCKPT_CUDA_ROOT=$CKPT_PORTABLE_PREFIX/cuda" -DCKPT_WITH_MPI=OFF -DCMAKE_INSTALL_LIBDIR=lib
    -DCKPT_NETWORK_BUILT_IN=ON -DCKPT_HDF5_BUILT_IN=ON
  )
  make_portable_libraries "$1"
}

# build_in_scratch FUNCTION: one from scripts/portable, in an empty folder and with a log.
build_in_scratch() {
  local scratch=$portable/scratch-$CKPT_PORTABLE_ARCH
  rm -rf "$scratch"
  mkdir -p "$scratch"
  (
    cd "$scratch" || exit
    # shellcheck source=scripts/portable/libraries.sh
    . "$root/scripts/portable/libraries.sh"
    # shellcheck source=scripts/portable/adding.sh
    . "$root/scripts/portable/adding.sh"
    # shellcheck source=scripts/portable/network.sh
    . "$root/scripts/portable/network.sh"
    # shellcheck source=scripts/portable/formats.sh
    . "$root/scripts/portable/formats.sh"
    "$1"
  ) >"$scratch/log" 2>&1 &
  # Apart, since `set -e` has no effect to the left of `||`.
  wait $! || die "a library did not build; $scratch/log ends with"$'\n'"$(tail -n 20 "$scratch/log")"
  rm -rf "$scratch"
}

# Each script's libraries have a stamp of their own. Renewing them renews only the later ones too.
make_portable_libraries() {
  local part recipe prefix=$CKPT_PORTABLE_PREFIX
  recipe=$(cat "$root"/scripts/portable/{libraries.sh,toolchain.cmake} "$CKPT_PORTABLE_TOOLS/.recipe" | sha256sum)
  if ! environment_is_current "portable/libraries-$1" "$recipe"; then
    say "building the static libraries for $1"
    rm -rf "$prefix"
    build_in_scratch build_libraries
    echo "$recipe" >"$prefix/.recipe"
  fi
  recipe=$(sha256sum <"$root/scripts/portable/adding.sh")
  for part in network formats; do
    recipe=$(cat - "$root/scripts/portable/$part.sh" <<<"$recipe" | sha256sum)
    ! environment_is_current "portable/libraries-$1/$part" "$recipe" || continue
    say "building the libraries of $part.sh for $1"
    rm -rf "${prefix:?}/$part"
    build_in_scratch "build_${part}_libraries"
    mkdir "$prefix/$part"
    echo "$recipe" >"$prefix/$part/.recipe"
  done
}

# renew_if_outdated FOLDER: CMake reads the toolchain's flags only into a new build folder.
renew_if_outdated() {
  cmp -s "$CKPT_PORTABLE_PREFIX/.recipe" "$1/.recipe" && return
  rm -rf "$1"
  install -D -m 644 -t "$1" "$CKPT_PORTABLE_PREFIX/.recipe"
}

# build_portable ARCH TARGET...: in build-portable-ARCH.
build_portable() (
  use_portable_tools "$1"
  local folder=$root/build-portable-$1
  renew_if_outdated "$folder"
  cmake -S "$root" -B "$folder" -G Ninja -DCKPT_BUILD_TESTS=ON "${portable_options[@]}" \
    "-Drapidcheck_DIR=$CKPT_PORTABLE_PREFIX/lib/$1-linux-gnu/cmake/rapidcheck" >/dev/null
  cmake --build "$folder" --parallel "$(nproc)" --target "${@:2}"
)

# portable_tarball ARCH: the command, its manual and the MPI module, in build/packages.
portable_tarball() (
  build_portable "$1" ckpt_app ckpt_reference_files
  use_portable_tools "$1"
  local folder=$root/build-portable-$1 prefix=$CKPT_PORTABLE_PREFIX name
  name=ckpt-$(sed -n 's/^CMAKE_PROJECT_VERSION:STATIC=//p' "$folder/CMakeCache.txt")-linux-$1
  rm -rf "${folder:?}/$name"
  cmake --install "$folder" --component program --strip --prefix "$folder/$name" >/dev/null
  install -D -m 644 "$prefix/$notices" "$folder/$name/share/doc/ckpt/$notices"

  # It takes the Open MPI of the machine that runs it. Versions 4 and 5 have the same interface.
  "$1-conda-linux-gnu-g++" -std=c++20 -O2 -s -shared -fPIC -fvisibility=hidden -DOMPI_SKIP_MPICXX \
    -static-libstdc++ -static-libgcc -Wl,--gc-sections,--exclude-libs,ALL \
    -I"$root"/lib/{include,src} -isystem "$prefix/lib/$1-linux-gnu/openmpi/include" \
    "$root/lib/src/distributed/mpi/module.cpp" "$prefix/lib/$1-linux-gnu/libmpi.so.40" \
    -o "$folder/libckpt_mpi.so"
  install -D -t "$folder/$name/lib/ckpt" "$folder/libckpt_mpi.so"

  mkdir -p "$packages"
  rm -f "$packages"/ckpt-*-linux-"$1".tar.gz
  tar -C "$folder" --owner=0 --group=0 --sort=name -czf "$packages/$name.tar.gz" "$name"
)

# portable_wheel ARCH PYTHON_VERSION: in build/packages. The one for 3.12 serves later versions too.
portable_wheel() (
  use_portable_tools "$1"
  local tag=cp${2/./} target builder=wheel-builder-$2 folder=$root/build-portable-$1-$2
  target=$(portable_python "$1" "$2")
  python_environment "portable/$builder" "$(portable_python x86_64 "$2")/bin/python" "${wheel_tools[@]}"
  local site=("$portable/$builder"/lib/python*/site-packages)
  renew_if_outdated "$folder"
  mkdir -p "$packages"
  rm -f "$packages"/ckpt_tool-*-"$tag"-*_"$1".whl
  {
    cat "$CKPT_PORTABLE_PREFIX/$notices"
    printf '\n\n======== nanobind (in the wheels)\n\n'
    cat "${site[0]}"/nanobind-*.dist-info/licenses/LICENSE
    printf '\n\n======== robin-map, a part of nanobind (in the wheels)\n\n'
    sed '\|\*/|q' "${site[0]}/nanobind/ext/robin_map/include/tsl/robin_map.h"
  } | tee "$packages/$notices" >"$folder/$notices"

  local settings=("build-dir=$folder" "wheel.tags=$tag-$tag-manylinux_2_28_$1")
  [ "$2" != 3.12 ] || settings=("${settings[0]}" wheel.py-api=cp312 "wheel.tags=$tag-abi3-manylinux_2_28_$1")
  portable_options+=("-DCKPT_NOTICES=$folder/$notices" "-DPython_INCLUDE_DIR=$target/include/python$2")
  settings+=("cmake.args=$(IFS=';' && echo "${portable_options[*]}")")
  SETUPTOOLS_EXT_SUFFIX=.cpython-${2/./}-$1-linux-gnu.so CMAKE_BUILD_PARALLEL_LEVEL=$(nproc) \
    "$portable/$builder/bin/pip" wheel -q --no-deps --no-build-isolation -w "$packages" \
    "${settings[@]/#/--config-settings=}" "$root/lib/python"
)

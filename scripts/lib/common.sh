# shellcheck shell=bash
# Shared by the scripts in this folder: locations, package installs and the build.

# Otherwise `set -e` is off inside `$(...)`.
shopt -s inherit_errexit

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
cache=${CKPT_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/ckpt}

say() { printf '\n== %s\n' "$*" >&2; }

die() {
  printf '%s: %s\n' "${0##*/}" "$*" >&2
  exit 2
}

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# The one from scripts/environment.yml, or another that has the libraries.
in_conda_environment() {
  [ -e "${CONDA_PREFIX:-/nowhere}/include/isa-l.h" ]
}

# Installs those of the named Debian packages that are missing.
install_packages() {
  if in_conda_environment; then return; fi
  if ! command -v dpkg-query >/dev/null; then
    say "not Debian or Ubuntu: assuming that the equivalents of these are installed: $*"
    return
  fi
  local package missing=()
  for package in "$@"; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
      missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  say "installing ${missing[*]}"
  # One at a time, since scripts run side by side in CI.
  mkdir -p "$cache"
  (
    flock 9
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive \
      apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
  ) 9>"$cache/apt.lock"
}

install_build_packages() {
  install_packages g++ cmake ninja-build ccache pkg-config libcli11-dev nlohmann-json3-dev \
    libprotobuf-dev protobuf-compiler libfmt-dev libxxhash-dev libisal-dev libre2-dev libhwy-dev \
    zlib1g-dev libzstd-dev libicu-dev libeigen3-dev libcurl4-openssl-dev libssl-dev libexpat1-dev \
    libleveldb-dev libsnappy-dev libmsgpack-cxx-dev libhdf5-dev
}

install_test_packages() {
  install_packages catch2 librapidcheck-dev python3-pytest time libopenmpi-dev openmpi-bin \
    man-db zsh fish python3-boto3 openssl iproute2 strace chromium chromium-driver python3-selenium \
    xfsprogs btrfs-progs
}

# MinIO and s5cmd, where tests/remote/store.py looks for them.
install_s3_programs() {
  if [ -x "$cache/s3/bin/minio" ] && [ -x "$cache/s3/bin/s5cmd" ]; then return; fi
  if ! command -v micromamba >/dev/null; then
    say "no micromamba to install MinIO with: tests of S3 need it on PATH, or are skipped"
    return
  fi
  say "installing MinIO and s5cmd"
  rm -rf "${cache:?}/s3"
  micromamba create -q -y -p "$cache/s3" -c conda-forge minio-server s5cmd >&2
}

# With these, a fresh clone and each further build folder reuse the objects of the first.
export CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1
if command -v ccache >/dev/null || command -v dpkg-query >/dev/null; then
  export CMAKE_CXX_COMPILER_LAUNCHER=ccache
fi
warnings_as_errors=CKPT_WARNINGS_AS_ERRORS=${CKPT_WARNINGS_AS_ERRORS:-${CI:-OFF}}

# build FOLDER TARGET [CMAKE OPTION...]
build() {
  local folder=$1 target=$2
  shift 2
  cmake -S "$root" -B "$folder" -G Ninja -DCMAKE_BUILD_TYPE=Release "-D$warnings_as_errors" "$@" \
    >/dev/null
  cmake --build "$folder" --target "$target" --parallel "$(nproc)"
}

# build_sanitized TARGET: under AddressSanitizer and UBSan, with the hooks that libFuzzer needs.
build_sanitized() {
  install_packages clang libclang-rt-dev
  build "$root/build-asan" "$1" -DCKPT_BUILD_TESTS=ON -DCKPT_WITH_CUDA=OFF -DCKPT_WITH_MPI=OFF \
    -DCKPT_WARNINGS_AS_ERRORS=OFF -DCMAKE_CXX_COMPILER=clang++ '-DCMAKE_CXX_FLAGS_RELEASE=-O1 -g1' \
    '-DCMAKE_CXX_FLAGS=-fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all'
}

run_pytest() {
  # The distribution's pytest belongs to its own Python, whichever one comes first on PATH.
  local python=/usr/bin/python3
  if in_conda_environment || ! command -v dpkg-query >/dev/null; then python=python3; fi
  "$python" -m pytest -q -rs "$@"
}

# environment_is_current NAME RECIPE: true if that environment was completed from this recipe.
environment_is_current() {
  [ "$(cat "$cache/$1/.recipe" 2>/dev/null)" = "$2" ]
}

# Prints the path of a Python of version $1, from PATH, pyenv or micromamba.
find_python() {
  local candidate
  for candidate in "$(command -v "python$1")" "${PYENV_ROOT:-$HOME/.pyenv}/versions/$1".*/bin/python \
    "$cache/python$1/bin/python"; do
    if "$candidate" -c 'import ensurepip' 2>/dev/null; then
      echo "$candidate"
      return
    fi
  done
  command -v micromamba >/dev/null || die "Python $1 is needed: install it, pyenv or micromamba"
  micromamba create -q -y -p "$cache/python$1" -c conda-forge "python=$1" >&2
  echo "$cache/python$1/bin/python"
}

# python_environment NAME PYTHON REQUIREMENT...: a cached virtual environment in $cache/NAME.
python_environment() {
  local name=$1 python=$2
  shift 2
  environment_is_current "$name" "$*" && return
  say "making the $name environment"
  rm -rf "${cache:?}/$name"
  "$python" -m venv "$cache/$name"
  "$cache/$name/bin/python" -m pip install -q "$@"
  echo "$*" >"$cache/$name/.recipe"
}

# debian_mirror SUITE: prints where this machine's apt gets that suite.
debian_mirror() {
  # shellcheck disable=SC2016
  apt-get indextargets --format '$(REPO_URI)' "Release: $1" | sort -u | head -n 1
}

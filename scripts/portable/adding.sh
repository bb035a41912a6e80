# shellcheck shell=bash
# For the libraries that join the prefix after those of libraries.sh, which this expects to be loaded.
: "${notices:?}" "${prefix:?}" "${flags:?}"

launcher=$(command -v ccache || true)
# The bytes go through assembly code, zlib and memcpy, so optimising more only takes longer.
quick_flags=("${flags[@]}" -O1)

cmake_install_c() {
  cmake_install "-DCMAKE_C_FLAGS=${quick_flags[*]}" "-DCMAKE_C_COMPILER_LAUNCHER=$launcher" "$@"
}

# add_libraries SOURCE_PACKAGE:LICENCE...: in an empty working folder.
add_libraries() {
  local mirror
  mirror=$(debian_mirror bookworm)
  printf '%s [arch=amd64] %s bookworm main\n' deb "$mirror" deb-src "$mirror" >apt.list
  mkdir -p lists/partial
  debian_arch=amd64 debian update
  debian_arch=amd64 debian source --only-source "${@%:*}"
  # These come last in the notices, and may be there from an earlier build.
  sed -i "/^======== ${1%:*}-/,\$d" "$prefix/$notices"
  for entry in "$@"; do
    local name=${entry%:*} folder
    folder=$(echo "$name"-*/)
    add_notice "${folder%/}" "$folder/${entry#*:}"
    (cd "$folder" && CCACHE_BASEDIR=$PWD "build_$name")
  done
}

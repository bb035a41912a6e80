# shellcheck shell=bash
# Proves the portable packages in a root that holds glibc 2.28 and nothing else.
# For scripts/package, which has `work`, `main_job` and `with_server`, and loads scripts/lib/portable.sh.
: "${root:?}" "${work:?}" "${packages:?}" "${portable:?}" "${notices:?}" "${served:?}"

# check_linkage FILE ALLOWED: it includes the CUDA runtime, and loads only libraries that match the
# pattern, from the system's own folders.
check_linkage() {
  local dynamic strangers
  dynamic=$(readelf --dynamic "$1")
  strangers=$(sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p' <<<"$dynamic" |
    grep -vE "^(ld-linux-.*|lib($2))\.so\." || true)
  [ -z "$strangers" ] || die "$1 needs $strangers; add it to scripts/portable/libraries.sh"
  ! grep -E 'R(UN)?PATH' <<<"$dynamic" || die "$1 searches a folder of this machine"
  grep -qF libcuda.so.1 "$1" || die "$1 was built without CUDA"
}

# make_old_root ARCH: makes $old, and $old.run, which runs its arguments in there.
make_old_root() {
  old=$(mktemp -d -p "$work")
  mkdir "$old"/{lib64,tmp}
  ln -s lib64 "$old/lib"
  cp -a "$portable/tools-$1/$1-conda-linux-gnu/sysroot"/lib64/*.so* "$old/lib64"
  local emulator='' pretend=--map-root-user
  [ "$(id -u)" != 0 ] || pretend=
  if [ "$1" != x86_64 ]; then
    emulator=/qemu
    cp "$(command -v "qemu-$1-static")" "$old/qemu"
  fi
  cat >"$old.run" <<END
#!/bin/sh
exec env -i "$(command -v unshare)" $pretend --root="$old" --wd=/tmp $emulator "\$@"
END
  chmod +x "$old.run"
  unshare $pretend --root=/ true || die "proving the packages needs root, or user namespaces"
}

# in_old_root_with_tls BUNDLE COMMAND...: `URL` has a host's name, and BUNDLE is the only file of
# certificates in that root.
in_old_root_with_tls() {
  rm -rf "${old:?}/etc"
  mkdir -p "$old${1%/*}"
  echo 'hosts: files' >"$old/etc/nsswitch.conf"
  echo '127.0.0.1 models.test' >"$old/etc/hosts"
  with_server --tls models.test "$old$1" "$served" "$old.run" "${@:2}"
}

# prove_portable_tarball ARCH
prove_portable_tarball() {
  local unpacked=$work/portable-$1
  mkdir "$unpacked"
  tar -xf "$packages"/ckpt-*-linux-"$1".tar.gz -C "$unpacked" --strip-components=1
  check_linkage "$unpacked/bin/ckpt" 'c|dl|m|pthread|rt'
  test -s "$unpacked/share/doc/ckpt/$notices"
  test -s "$unpacked/share/man/man1/ckpt.1"

  make_old_root "$1"
  cp "$unpacked/bin/ckpt" "$old"
  main_job "$old.run" /ckpt
  # Real files, which call on the libraries that the main job does not.
  cp -r "$root/tests/fixtures" "$old"
  for file in torch/lightning.ckpt torch/dcp oneflow/variables tensorflow/sharded/ckpt \
    keras/model.keras keras/repacked.h5 orbax/ocdbt; do
    "$old.run" /ckpt verify "/fixtures/$file" --write-manifest manifest.json
    iconv -f UTF-8 -t UTF-16 "$old/tmp/manifest.json" >"$old/tmp/from-windows.json"
    "$old.run" /ckpt verify "/fixtures/$file" --manifest from-windows.json
  done

  with_server "$served" "$old.run" /ckpt verify URL "/fixtures/${served#*/tests/fixtures/}"
  # Where Debian, RHEL, SUSE and Alpine keep their certificates.
  for bundle in /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt \
    /etc/ssl/ca-bundle.pem /etc/ssl/cert.pem; do
    in_old_root_with_tls "$bundle" /ckpt verify URL
  done

  [ "$1" != x86_64 ] || mpi_job "$unpacked/bin/ckpt"
}

# prove_portable_wheel ARCH PYTHON_VERSION: pip picks the wheel, with no compiler and no network.
prove_portable_wheel() {
  local python=/python/bin/python$2 site=/python/lib/python$2/site-packages prefix
  prefix=$(portable_python "$1" "$2")
  make_old_root "$1"
  cp -a "$prefix" "$old/python"
  # A manylinux wheel may count on these. NumPy's needs all three, and ours the first.
  cp -L "$prefix"/lib/{libgcc_s.so.1,libstdc++.so.6,libz.so.1} "$old/lib64"
  mkdir "$old"/{wheels,dev}
  touch "$old/dev/null"
  cp "$packages"/*.whl "$old/wheels"
  "$portable/tools-$1/bin/python" -m pip download -q -d "$old/wheels" --only-binary :all: \
    --python-version "$2" --platform "manylinux_2_28_$1" --platform "manylinux2014_$1" numpy
  "$old.run" "$python" -m pip install -q --root-user-action=ignore --no-index --no-compile \
    --find-links /wheels ckpt-tool

  local module=("$old$site"/ckpt/_core*.so)
  check_linkage "${module[0]}" 'c|dl|m|pthread|rt|gcc_s'
  check_linkage "$old/python/bin/ckpt" 'c|dl|m|pthread|rt'
  [ "$(nm -Dj --defined-only "${module[0]}")" = PyInit__core ] || die "the module shows other symbols"
  test -s "$old$site"/ckpt_tool-*.dist-info/licenses/"$notices"

  "$old.run" "$python" -c "
import ckpt, numpy, os
assert os.confstr('CS_GNU_LIBC_VERSION') == 'glibc 2.28'
ckpt.async_save({'w': numpy.arange(3)}, 'w.pdparams').wait()
assert ckpt.load('w.pdparams')['w'].tolist() == [0, 1, 2]"
  "$old.run" /python/bin/ckpt verify w.pdparams
  # Beside Python's own OpenSSL.
  in_old_root_with_tls /etc/pki/tls/certs/ca-bundle.crt "$python" -c \
    'import ssl, sys, ckpt; assert ckpt.load(sys.argv[1])' URL
  rm -rf "$old"
}

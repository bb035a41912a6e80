# shellcheck shell=bash
# Adds the libraries behind URLs to the prefix that libraries.sh has made, and in the same way.
# Each has only what a client of HTTPS needs: every start of the program relocates their tables.
# Expects libraries.sh and adding.sh to be loaded.
: "${prefix:?}" "${arch:?}" "${cross:?}" "${quick_flags:?}" "${launcher?}"

build_expat() {
  cd expat || return
  cmake_install_c -DEXPAT_{BUILD_{DOCS,EXAMPLES,TESTS,TOOLS},SHARED_LIBS,DTD,NS}=OFF
  describe expat expat
}

# It reads no openssl.cnf, which would be written for the machine's own OpenSSL.
build_openssl() {
  local early=crypto/libcrypto-lib-x86_64cpuid.o
  [ "$arch" = x86_64 ] || early=crypto/libcrypto-lib-armcap.o
  perl Configure "linux-$arch" "CC=$launcher $cross-gcc" "AR=$cross-ar" "RANLIB=$cross-ranlib" \
    "CFLAGS=${quick_flags[*]}" --openssldir=/etc/ssl \
    no-{shared,module,dso,engine,legacy,tests,makedepend,autoload-config,atexit,async,ui-console} \
    no-{cmp,cms,comp,ct,dgram,dtls,nextprotoneg,ocsp,psk,srp,srtp,ssl-trace,ts,tls1,tls1_1} \
    no-{aria,bf,blake2,camellia,cast,cmac,des,dh,dsa,ec2m,gost,idea,md4,mdc2,ocb,rc2,rc4,rmd160} \
    no-{scrypt,seed,siphash,siv,sm2,sm3,sm4,whirlpool,filenames,multiblock,secure-memory}
  make -j "$(nproc)" build_generated
  make -j "$(nproc)" "$early"
  # It would probe the processor at every start. Setting the library up does that too.
  "$cross-objcopy" -R .init -R .init_array "$early"
  make -j "$(nproc)" libcrypto.a libssl.a
  install -m 644 -t "$prefix/lib" libcrypto.a libssl.a
  install -D -m 644 -t "$prefix/include/openssl" include/openssl/*.h
  describe libcrypto crypto
  describe libssl ssl
}

# It knows no path of certificates: the module looks for the machine's.
build_curl() {
  cmake_install_c -DHTTP_ONLY=ON -DCURL_USE_OPENSSL=ON -DCURL_CA_{BUNDLE,PATH}=none \
    -DCURL_DISABLE_{ALTSVC,COOKIES,CRYPTO_AUTH,DOH,GETOPTIONS,HSTS,MIME,NETRC,NTLM}=ON \
    -DCURL_DISABLE_{OPENSSL_AUTO_LOAD_CONFIG,PROGRESS_METER}=ON \
    -D{BUILD_CURL_EXE,CURL_{USE_LIBPSL,USE_LIBSSH2,ZLIB}}=OFF \
    -D{ENABLE_{MANUAL,UNIX_SOCKETS},PICKY_COMPILER,USE_LIBIDN2}=OFF
  describe libcurl curl
}

build_network_libraries() { add_libraries expat:expat/COPYING openssl:LICENSE.txt curl:COPYING; }

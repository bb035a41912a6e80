#include "storage/remote/http/module/certificates.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <memory>
#include <mutex>

#include "base/immortal.h"

// OpenSSL 3.0 takes a tenth of a second to read a machine's certificates, and libcurl would have it
// do so for each connection. So connections share one store.

namespace ckpt::http {
namespace {

// A portable build knows no path of the machine that runs it.
constexpr std::array kUsualBundles = {
    "/etc/ssl/certs/ca-certificates.crt",                 // Debian, Ubuntu, Arch
    "/etc/pki/tls/certs/ca-bundle.crt",                   // RHEL, Amazon Linux
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  // Fedora
    "/etc/ssl/ca-bundle.pem",                             // SUSE
    "/etc/ssl/cert.pem",                                  // Alpine
};
constexpr const char* kUsualCertificateFolder = "/etc/ssl/certs";

using CertificateStore = std::unique_ptr<X509_STORE, decltype(&X509_STORE_free)>;

struct KeptStore {
  Trust trust;
  std::int64_t file_time;  // A long run may outlive its certificates.
  CertificateStore store;
};

constinit Immortal<std::mutex> stores_mutex;
constinit Immortal<std::vector<KeptStore>> kept_stores;

bool add_bundle(X509_STORE* store, const char* file) {
  return file != nullptr && X509_STORE_load_locations(store, file, nullptr) == 1;
}

// Null if the file that was named has no certificates.
CertificateStore read_store(const Trust& trust) {
  CertificateStore store(X509_STORE_new(), X509_STORE_free);
  if (!store) return store;
  // As in libcurl, a trusted certificate need not be a root.
  X509_STORE_set_flags(store.get(), X509_V_FLAG_PARTIAL_CHAIN);
  const char* folder = trust.folder.empty() ? nullptr : trust.folder.c_str();
  if (trust.file.empty()) {
    const curl_version_info_data& own = *curl_version_info(CURLVERSION_NOW);
    bool found = add_bundle(store.get(), own.cainfo);
    for (const char* file : kUsualBundles) found = found || add_bundle(store.get(), file);
    if (folder == nullptr) folder = own.capath != nullptr ? own.capath : kUsualCertificateFolder;
  } else if (!add_bundle(store.get(), trust.file.c_str())) {
    store.reset();
  }
  if (store && folder != nullptr) X509_STORE_load_locations(store.get(), nullptr, folder);
  ERR_clear_error();
  return store;
}

std::int64_t change_time_of(const std::string& file) {
  struct stat status {};
  if (::stat(file.c_str(), &status) != 0) return 0;
  return status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec;
}

CURLcode lend_store(CURL* /*handle*/, void* context, void* wanted) noexcept {
  const Trust& trust = *static_cast<const Trust*>(wanted);
  const std::int64_t file_time = change_time_of(trust.file);
  const std::lock_guard lock(*stores_mutex);
  std::erase_if(*kept_stores, [&](const KeptStore& kept) {
    return kept.trust == trust && kept.file_time != file_time;
  });
  auto kept = std::ranges::find(*kept_stores, trust, &KeptStore::trust);
  if (kept == kept_stores->end()) {
    CertificateStore store = read_store(trust);
    if (!store) return CURLE_SSL_CACERT_BADFILE;
    kept = kept_stores->insert(kept, {trust, file_time, std::move(store)});
  }
  const bool lent =
      SSL_CTX_set1_verify_cert_store(static_cast<SSL_CTX*>(context), kept->store.get()) == 1;
  return lent ? CURLE_OK : CURLE_OUT_OF_MEMORY;
}

bool curl_uses_our_openssl() {
  const char* used = curl_version_info(CURLVERSION_NOW)->ssl_version;
  const std::string ours = "OpenSSL/" + std::to_string(OpenSSL_version_num() >> 28) + ".";
  return used != nullptr && std::string_view(used).starts_with(ours);
}

}  // namespace

void verify_with(CURL* handle, const Trust& trust) {
  const bool shares = curl_uses_our_openssl() &&
                      curl_easy_setopt(handle, CURLOPT_SSL_CTX_FUNCTION, &lend_store) == CURLE_OK &&
                      curl_easy_setopt(handle, CURLOPT_SSL_CTX_DATA, &trust) == CURLE_OK;
  const auto name = [&](CURLoption for_server, CURLoption for_proxy, const std::string& path) {
    for (const CURLoption option : {for_server, for_proxy})
      curl_easy_setopt(handle, option, shares || path.empty() ? nullptr : path.c_str());
  };
  if (shares || !trust.file.empty()) name(CURLOPT_CAINFO, CURLOPT_PROXY_CAINFO, trust.file);
  if (shares || trust != Trust{}) name(CURLOPT_CAPATH, CURLOPT_PROXY_CAPATH, trust.folder);
}

}  // namespace ckpt::http

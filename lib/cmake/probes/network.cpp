#include <curl/curl.h>
#include <expat.h>
#include <openssl/ssl.h>

static_assert(LIBCURL_VERSION_NUM >= 0x074e00, "CURLU_ALLOW_SPACE is needed");

int main() {
  return curl_url() == nullptr || XML_ParserCreate(nullptr) == nullptr ||
         OPENSSL_init_ssl(0, nullptr) != 1 || X509_STORE_new() == nullptr;
}

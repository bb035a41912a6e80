#include <curl/curl.h>
#include <expat.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <pthread.h>

#include <climits>
#include <memory>
#include <new>

#include "storage/remote/http/module/fork_gate.h"
#include "storage/remote/http/module/interface.h"
#include "storage/remote/http/module/transfer.h"

namespace ckpt::http {
namespace {

using CurlText = std::unique_ptr<char, decltype(&curl_free)>;

const unsigned char* octets(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.empty() ? "" : text.data());
}

unsigned char* room_in(std::string& text) {
  return reinterpret_cast<unsigned char*>(text.data());
}

int length_of(std::string_view text) {
  if (text.size() > INT_MAX / 4) throw std::bad_alloc();
  return static_cast<int>(text.size());
}

std::string url_part(CURLU* url, CURLUPart part, unsigned flags = 0) {
  char* text = nullptr;
  curl_url_get(url, part, &text, flags);
  const CurlText owned(text, curl_free);
  return owned ? text : "";
}

struct XmlReading {
  XML_Parser parser;
  XmlListener& listener;
  bool stopped = false;  // Expat may still call back after that.

  static XmlReading& of(void* self) { return *static_cast<XmlReading*>(self); }

  void stop() {
    stopped = true;
    XML_StopParser(parser, XML_FALSE);
  }
};

class Libraries final : public Network {
 public:
  ExchangeEnd exchange(const Exchange& exchange, Listener& listener) const override {
    return run_transfer(exchange, listener);
  }

  std::optional<UrlParts> split_url(const std::string& url,
                                    const std::string& reference) const override {
    const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> owned(curl_url(), curl_url_cleanup);
    CURLU* parsed = owned.get();
    if (parsed == nullptr) throw std::bad_alloc();
    const auto go_to = [&](const std::string& text, unsigned flags) {
      return text.find('\0') == std::string::npos &&
             curl_url_set(parsed, CURLUPART_URL, text.c_str(), flags | CURLU_NON_SUPPORT_SCHEME) ==
                 CURLUE_OK;
    };
    if (!go_to(url, CURLU_PATH_AS_IS)) return std::nullopt;
    if (!reference.empty() && !go_to(reference, CURLU_URLENCODE | CURLU_ALLOW_SPACE))
      return std::nullopt;
    return UrlParts{url_part(parsed, CURLUPART_URL), url_part(parsed, CURLUPART_SCHEME),
                    url_part(parsed, CURLUPART_HOST),
                    url_part(parsed, CURLUPART_PORT, CURLU_DEFAULT_PORT),
                    url_part(parsed, CURLUPART_PATH)};
  }

  std::string escape(const std::string& text) const override {
    const CurlText escaped(curl_easy_escape(nullptr, text.c_str(), length_of(text)), curl_free);
    if (!escaped) throw std::bad_alloc();
    return escaped.get();
  }

  std::string unescape(const std::string& text) const override {
    int size = 0;
    const CurlText plain(curl_easy_unescape(nullptr, text.c_str(), length_of(text), &size),
                         curl_free);
    if (!plain) throw std::bad_alloc();
    return {plain.get(), static_cast<std::size_t>(size)};
  }

  std::int64_t parse_date(const std::string& text) const override {
    return curl_getdate(text.c_str(), nullptr);
  }

  std::string sha256(std::string_view bytes) const override {
    const ForkGate gate;
    std::string digest(SHA256_DIGEST_LENGTH, '\0');
    if (SHA256(octets(bytes), bytes.size(), room_in(digest)) == nullptr) digest.clear();
    return digest;
  }

  std::string hmac_sha256(std::string_view key, std::string_view bytes) const override {
    const ForkGate gate;
    std::string digest(SHA256_DIGEST_LENGTH, '\0');
    if (HMAC(EVP_sha256(), octets(key), length_of(key), octets(bytes), bytes.size(),
             room_in(digest), nullptr) == nullptr)
      digest.clear();
    return digest;
  }

  std::string base64(std::string_view bytes) const override {
    std::string text((bytes.size() + 2) / 3 * 4 + 1, '\0');
    EVP_EncodeBlock(room_in(text), octets(bytes), length_of(bytes));
    text.pop_back();
    return text;
  }

  bool parse_xml(std::string_view text, XmlListener& listener) const override {
    const std::unique_ptr<XML_ParserStruct, decltype(&XML_ParserFree)> parser(
        XML_ParserCreate(nullptr), XML_ParserFree);
    if (!parser) throw std::bad_alloc();
    XmlReading reading{parser.get(), listener};
    XML_SetUserData(parser.get(), &reading);
    XML_SetStartElementHandler(parser.get(), [](void* self, const char* name, const char**) {
      if (!XmlReading::of(self).listener.open(name)) XmlReading::of(self).stop();
    });
    XML_SetEndElementHandler(parser.get(), [](void* self, const char*) {
      if (!XmlReading::of(self).stopped) XmlReading::of(self).listener.close();
    });
    XML_SetCharacterDataHandler(parser.get(), [](void* self, const char* part, int size) {
      if (!XmlReading::of(self).stopped)
        XmlReading::of(self).listener.add_text({part, static_cast<std::size_t>(size)});
    });
    // Only a document type can declare entities, which may expand without bound.
    XML_SetStartDoctypeDeclHandler(parser.get(),
                                   [](void* self, const char*, const char*, const char*, int) {
                                     XmlReading::of(self).stop();
                                   });
    return XML_Parse(parser.get(), text.data(), length_of(text), XML_TRUE) == XML_STATUS_OK;
  }
};

constexpr Libraries kLibraries;
pthread_once_t libraries_once = PTHREAD_ONCE_INIT;
bool libraries_work = false;

void set_up_libraries() {
  // Saves still run while the program exits.
  libraries_work = OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr) == 1 &&
                   curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK;
}

}  // namespace
}  // namespace ckpt::http

extern "C" [[gnu::visibility("default")]] const ckpt::http::Network* ckpt_open_network_1() {
  using namespace ckpt::http;
  const ForkGate gate;
  ::pthread_once(&libraries_once, set_up_libraries);
  return libraries_work ? &kLibraries : nullptr;
}

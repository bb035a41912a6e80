#include "storage/remote/http/network.h"

#include <atomic>

#include "base/error.h"
#include "runtime/module_loader.h"

namespace ckpt::http {
namespace {

constinit std::atomic<const Network*> opened_network = nullptr;

const Network* open_network() {
#ifdef CKPT_NETWORK_BUILT_IN
  return ckpt_open_network_1();
#else
  constexpr Module kNetwork{
      "libckpt_net.so", kOpenNetwork, "CKPT_NET_MODULE",
      "libcurl, OpenSSL and expat are installed (on Debian, libcurl4-openssl-dev, libssl-dev and "
      "libexpat1-dev)"};
  return reinterpret_cast<decltype(&ckpt_open_network_1)>(load_module(kNetwork, "a URL"))();
#endif
}

}  // namespace

const Network& network() {
  const Network* opened = opened_network;
  if (opened != nullptr) return *opened;
  // Threads that race all get the same one.
  opened = open_network();
  if (opened == nullptr) fail(ErrorKind::io, "libcurl or OpenSSL cannot be set up");
  opened_network = opened;
  return *opened;
}

}  // namespace ckpt::http

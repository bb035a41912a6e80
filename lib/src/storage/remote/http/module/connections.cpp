#include "storage/remote/http/module/connections.h"

#include <mutex>

#include "base/immortal.h"
#include "storage/remote/http/module/fork_gate.h"

namespace ckpt::http {
namespace {

constexpr std::size_t kMostIdleConnections = 64;

using Connections = std::vector<std::unique_ptr<Connection>>;

constinit Immortal<std::mutex> idle_mutex;
constinit Immortal<Connections> idle_connections;  // The last was used last.
// A parent's. Even closing one would write to the parent's stream.
constinit Immortal<Connections> inherited_connections;

}  // namespace

Connection::Connection(const Exchange& first)
    : origin(first.origin),
      trust(first.trust),
      generation(fork_generation()),
      multi(curl_multi_init()),
      easy(curl_easy_init()) {}

Connection::~Connection() {
  const ForkGate gate;
  curl_easy_cleanup(easy);
  curl_multi_cleanup(multi);
}

std::unique_ptr<Connection> take_connection(const Exchange& exchange) {
  const ForkGate gate;
  const std::lock_guard lock(*idle_mutex);
  Connections& idle = *idle_connections;
  if (!idle.empty() && idle.back()->generation != fork_generation()) {
    for (auto& each : idle) inherited_connections->push_back(std::move(each));
    idle.clear();
  }
  for (auto each = idle.end(); each != idle.begin();) {
    --each;
    if ((*each)->origin != exchange.origin || (*each)->trust != exchange.trust) continue;
    std::unique_ptr<Connection> kept = std::move(*each);
    idle.erase(each);
    return kept;
  }
  auto fresh = std::make_unique<Connection>(exchange);
  if (fresh->multi == nullptr || fresh->easy == nullptr) fresh.reset();
  return fresh;
}

void keep_connection(std::unique_ptr<Connection> connection) {
  const ForkGate gate;
  const std::lock_guard lock(*idle_mutex);
  Connections& idle = *idle_connections;
  if (idle.size() == kMostIdleConnections) idle.erase(idle.begin());
  idle.push_back(std::move(connection));
}

}  // namespace ckpt::http

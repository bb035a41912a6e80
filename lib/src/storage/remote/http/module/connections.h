#pragma once

#include <curl/curl.h>

#include <memory>

#include "storage/remote/http/module/interface.h"

namespace ckpt::http {

/// libcurl's handles for one request at a time. They keep their socket open in between.
struct Connection {
  explicit Connection(const Exchange& first);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  std::string origin;
  Trust trust;
  unsigned generation;
  CURLM* multi;
  CURL* easy;
};

/// One that was kept for this server, or a new one. Null if the process has run out of something.
std::unique_ptr<Connection> take_connection(const Exchange& exchange);
void keep_connection(std::unique_ptr<Connection> connection);

}  // namespace ckpt::http

#pragma once

#include <string>

#include "storage/remote/s3/endpoint.h"

namespace ckpt::s3 {

/// How to make the requests of one service.
struct Settings {
  /// Throws a usage error that names a setting which is wrong.
  Settings(const Configuration& configuration, std::string service);

  Endpoints endpoints;
  std::string ca_file;
  unsigned most_attempts;
  bool sends_crc;
};

}  // namespace ckpt::s3

#pragma once

#include <optional>
#include <string>

#include "storage/remote/object_store.h"

namespace ckpt::s3 {

/// What requests are signed with. Without an id they go unsigned.
struct AccessKeys {
  std::string id = {};
  std::string secret = {};
  std::string token = {};
  std::string origin = {};  ///< For messages: "the environment".
  std::optional<WallTime> expiry = {};
};

}  // namespace ckpt::s3

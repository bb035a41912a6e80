#pragma once

#include <string>

#include "storage/remote/s3/configuration.h"
#include "storage/remote/s3/keys.h"

// Temporary keys for a role, from AWS's Security Token Service.

namespace ckpt::s3 {

struct Role {
  std::string arn;
  std::string session_name = {};
  std::string external_id = {};
  std::string duration_seconds = {};
};

AccessKeys assume_role(const Configuration& configuration, const Role& role,
                       const AccessKeys& keys);
AccessKeys assume_role_with_token(const Configuration& configuration, const Role& role,
                                  const std::string& web_identity_token);

}  // namespace ckpt::s3

#pragma once

#include "storage/remote/s3/configuration.h"
#include "storage/remote/s3/keys.h"

// The services that give keys to a machine. Each is unset if there is no such service or role.

namespace ckpt::s3 {

/// ECS, EKS Pod Identity and the like.
std::optional<AccessKeys> keys_of_container(const Configuration& configuration);
/// EC2.
std::optional<AccessKeys> keys_of_instance(const Configuration& configuration);

}  // namespace ckpt::s3

#pragma once

#include "storage/remote/s3/configuration.h"
#include "storage/remote/s3/keys.h"

namespace ckpt::s3 {

/// From the first source that is set up, in the AWS CLI's order. If that one fails, this throws
/// rather than take another identity. Without any, the keys are empty.
AccessKeys find_keys(const Configuration& configuration);

}  // namespace ckpt::s3

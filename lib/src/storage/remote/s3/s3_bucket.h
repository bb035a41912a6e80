#pragma once

#include <string>

#include "storage/remote/bucket.h"

namespace ckpt {

/// As the AWS CLI's variables and files configure it now. Makes no request, and is cheap to repeat.
BucketPtr s3_bucket(const std::string& name);

}  // namespace ckpt

#pragma once

#include "storage/remote/s3/bucket_client.h"

namespace ckpt::s3 {

/// As `Bucket::remove`. Where the store takes no batch, each key is a request.
void remove_objects(const BucketClient& client, std::span<const std::string> keys);

}  // namespace ckpt::s3

#pragma once

#include "storage/remote/s3/bucket_client.h"

namespace ckpt::s3 {

/// As `ObjectStore::list`.
std::optional<ListPage> list_objects(const BucketClient& client, const std::string& prefix,
                                     ListDepth depth, const std::string& page);

}  // namespace ckpt::s3

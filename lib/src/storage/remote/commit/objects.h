#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ckpt/runtime.h"
#include "storage/remote/bucket.h"

namespace ckpt {

class Lease;
class Listing;

/// A folder in a bucket whose entries are changed.
struct Home {
  BucketPtr bucket;
  std::string prefix;

  std::string key_of(std::string_view relative) const {
    return std::string(prefix).append(relative);
  }
};

/// For work that only waits for the store.
constexpr unsigned kRequestsAtOnce = 16;

/// With a lease, only while that is held.
void remove_objects(const Bucket& bucket, const std::vector<std::string>& keys,
                    Lease* lease = nullptr);

/// As `ObjectStore::list`, but a refusal is an error.
ListPage page_of(const Bucket& bucket, const std::string& prefix, ListDepth depth,
                 const std::string& page = {});

/// Everything below the prefix, whatever its keys are like.
std::vector<ObjectInfo> objects_below(const Bucket& bucket, const std::string& prefix);

/// The keys of these entries of the folder, and of all files in them.
std::vector<std::string> keys_in(Listing& listing, const Home& home,
                                 const std::vector<std::string>& entries);

/// Clears up, also in a job that is cancelled. It gives up soon and never throws, so a later save
/// must be able to do the same.
void as_far_as_possible(const std::function<void()>& work) noexcept;

}  // namespace ckpt

#include "storage/remote/commit/objects.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/error.h"
#include "runtime/job.h"
#include "runtime/workers.h"
#include "storage/remote/commit/lease.h"
#include "storage/remote/listing.h"

namespace ckpt {

void remove_objects(const Bucket& bucket, const std::vector<std::string>& keys, Lease* lease) {
  constexpr std::size_t kBatch = Bucket::kMostRemovals;
  parallel_for({.threads = 4}, divide_up(keys.size(), kBatch), [&](std::size_t batch, unsigned) {
    const auto rest = std::span(keys).subspan(batch * kBatch);
    const auto remove = [&] { bucket.remove(rest.first(std::min(rest.size(), kBatch))); };
    lease != nullptr ? lease->guard(remove) : remove();
  });
}

ListPage page_of(const Bucket& bucket, const std::string& prefix, ListDepth depth,
                 const std::string& page) {
  std::optional<ListPage> found = bucket.list(prefix, depth, page);
  if (!found) {
    fail_at(ErrorKind::io, "cannot list it: access is denied; that needs the right s3:ListBucket",
            bucket.url_of(prefix));
  }
  return std::move(*found);
}

std::vector<ObjectInfo> objects_below(const Bucket& bucket, const std::string& prefix) {
  std::vector<ObjectInfo> objects;
  std::string next;
  do {
    ListPage page = page_of(bucket, prefix, ListDepth::all, next);
    next = std::move(page.next);
    for (ObjectInfo& object : page.objects) {
      if (object.key.starts_with(prefix)) objects.push_back(std::move(object));
    }
  } while (!next.empty());
  return objects;
}

std::vector<std::string> keys_in(Listing& listing, const Home& home,
                                 const std::vector<std::string>& entries) {
  // Until the listing is whole, it takes a request to learn that a name is not a folder.
  constexpr std::size_t kMostSingleLookups = 16;
  if (entries.size() > kMostSingleLookups) listing.names(home.prefix);
  std::vector<std::string> keys;
  for (const std::string& entry : entries) {
    for (ObjectInfo& file : listing.files_at(home.key_of(entry)))
      keys.push_back(std::move(file.key));
  }
  return keys;
}

void as_far_as_possible(const std::function<void()>& work) noexcept {
  try {
    const JobScope scope = JobScope::for_winding_up();
    work();
  } catch (...) {
    return;
  }
}

}  // namespace ckpt

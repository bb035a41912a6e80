#pragma once

#include <functional>
#include <string>

#include "storage/folder.h"
#include "storage/remote/reading/foretelling.h"

// Hints for a reader that is about to make small reads one after the other. For local files they
// do nothing.

namespace ckpt {

bool is_remote_folder(const Folder& folder);

/// Fetches the range in one request, as far as the cache can hold it.
void prefetch(const Source& source, ByteRange range);

/// Fetches the bytes of many items at once, a few megabytes ahead of a loop over them.
class Prefetcher {
 public:
  /// Keeps the source open, and notes a range of it for the item.
  using Want = std::function<void(SourcePtr source, ByteRange range)>;
  /// Called from several threads at once, since opening a file can be a request. Damage that it
  /// meets is left for the loop to report.
  using Wants = std::function<void(std::size_t item, const Want& want)>;

  Prefetcher(bool is_remote, std::size_t count, Wants wants)
      : count_(is_remote ? count : 0), wants_(std::move(wants)) {}

  /// Call it before reading each item, in order.
  void reach(std::size_t item) {
    if (item >= fetched_ && item < count_) fetch_from(item);
  }

 private:
  void fetch_from(std::size_t first);

  std::size_t count_;
  Wants wants_;
  std::size_t fetched_ = 0;
  std::vector<SourcePtr> kept_;  // The cache drops what nobody has open.
};

/// For the heads of many files in a folder. `name_of` may give the name of one that is missing.
Prefetcher prefetch_heads(const Folder& folder, std::size_t count,
                          std::function<std::string(std::size_t item)> name_of,
                          std::uint64_t size = 4096);

}  // namespace ckpt

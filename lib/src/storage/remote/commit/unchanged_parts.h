#pragma once

#include <atomic>
#include <mutex>
#include <set>

#include "storage/remote/commit/open_upload.h"
#include "storage/sharing.h"

namespace ckpt {

/// Has the store copy those parts of an upload that lie whole in one of its objects.
class UnchangedParts {
 public:
  UnchangedParts(const Bucket& target, UnchangedRanges unchanged)
      : target_(target), unchanged_(std::move(unchanged)) {}

  /// From any thread. False if the part is left to upload.
  bool copy(OpenUpload& upload, std::size_t index, ByteRange part);
  /// Throws if an object that was copied from has changed.
  void require_unchanged() const;

 private:
  std::optional<ObjectRange> source_of(ByteRange part, Certainty certainty) const;

  const Bucket& target_;
  UnchangedRanges unchanged_;
  std::atomic<bool> is_refused_ = false;
  std::mutex mutex_;
  std::set<std::pair<const Bucket*, const ObjectInfo*>> copied_from_;
};

}  // namespace ckpt

#include "storage/remote/commit/unchanged_parts.h"

#include "ckpt/error.h"
#include "runtime/job.h"
#include "storage/remote/reading/object_cache.h"

namespace ckpt {

std::optional<ObjectRange> UnchangedParts::source_of(ByteRange part, Certainty certainty) const {
  const std::vector<UnchangedRange> ranges = unchanged_(part, certainty);
  if (ranges.empty() || ranges[0].place.size() != part.size()) return std::nullopt;
  const Origin& origin = ranges[0].origin;
  const CachedObject* object = origin.file->object();
  const Bucket* bucket = object != nullptr ? object->store().bucket() : nullptr;
  // AWS copies no range of a smaller object.
  if (bucket == nullptr || !target_.is_beside(*bucket) || object->info().version.empty() ||
      object->size() <= Bucket::kSmallestPart)
    return std::nullopt;
  return ObjectRange{*bucket, object->info(), {origin.offset, origin.offset + part.size()}};
}

bool UnchangedParts::copy(OpenUpload& upload, std::size_t index, ByteRange part) {
  if (is_refused_ || !source_of(part, Certainty::likely)) return false;
  const std::optional<ObjectRange> from = source_of(part, Certainty::sure);
  if (!from) return false;
  try {
    upload.copy_part(index, *from);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::changed || job_is_cancelled()) throw;
    // Some stores copy no parts, or none between buckets. Any other trouble stops the upload too.
    is_refused_ = true;
    return false;
  }
  const std::lock_guard lock(mutex_);
  copied_from_.emplace(&from->bucket, &from->object);
  return true;
}

// Not every store pins a copy to a version, but all pin a read.
void UnchangedParts::require_unchanged() const {
  std::byte first{};
  for (const auto& [bucket, object] : copied_from_) bucket->read(*object, 0, {&first, 1});
}

}  // namespace ckpt

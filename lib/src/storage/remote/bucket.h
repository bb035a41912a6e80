#pragma once

#include <string_view>

#include "base/byte_range.h"
#include "storage/remote/object_store.h"

namespace ckpt {

/// What must be at a key for a write to take place.
struct Condition {
  enum class Kind { any, absent, version };

  Kind kind = Kind::any;
  std::string version = {};

  static Condition absent() { return {Kind::absent}; }
  static Condition is(std::string version) { return {Kind::version, std::move(version)}; }
};

struct ObjectStatus {
  ObjectInfo info;
  std::string writer;           ///< As it was given to the write. Empty for a stranger's object.
  std::chrono::seconds age{0};  ///< By the store's own clock.
};

/// A small object, read in one request.
struct SmallObject {
  ObjectStatus status;
  std::string bytes;
};

/// A multipart upload that has begun.
struct Upload {
  std::string key;
  std::string id;
  std::string writer;
};

struct UploadedPart {
  std::string etag;
  std::string checksum;  ///< As the store wants it again at the end. May be empty.
};

/// Some bytes of one version of an object.
struct ObjectRange {
  const Bucket& bucket;
  const ObjectInfo& object;
  ByteRange bytes;
};

/// A store that can be written.
///
/// Each write names its `writer`, a short token that is kept with the object. If the answer to a
/// conditional write is lost and its retry is refused, an object of the same writer (and, for
/// `put`, the same bytes) counts as success. A write returns the new version, or is unset if its
/// condition does not hold.
class Bucket : public ObjectStore {
 public:
  static constexpr std::uint64_t kSmallestPart = std::uint64_t{5} << 20;
  static constexpr std::uint64_t kLargestPart = std::uint64_t{5} << 30;
  static constexpr unsigned kMostParts = 10'000;

  const Bucket* bucket() const final { return this; }

  /// Unset if it is missing.
  virtual std::optional<ObjectStatus> status(const std::string& key) const = 0;
  /// Likewise. One of over `limit` bytes is a "limit" error.
  virtual std::optional<SmallObject> get(const std::string& key, std::uint64_t limit) const = 0;

  virtual std::optional<std::string> put(const std::string& key, std::span<const std::byte> bytes,
                                         const std::string& writer,
                                         const Condition& condition) const = 0;

  virtual Upload begin_upload(const std::string& key, const std::string& writer) const = 0;
  /// Parts count from 1.
  virtual UploadedPart upload_part(const Upload& upload, unsigned number,
                                   std::span<const std::byte> bytes) const = 0;
  /// Whether both are buckets of one store, which can then be asked to copy between them.
  virtual bool is_beside(const Bucket& other) const = 0;
  /// From this bucket, or one beside it. Throws an error with `ErrorCode::changed` if that version
  /// is gone.
  virtual UploadedPart copy_part(const Upload& upload, unsigned number,
                                 const ObjectRange& from) const = 0;
  virtual std::optional<std::string> complete(const Upload& upload,
                                              const std::vector<UploadedPart>& parts,
                                              const Condition& condition) const = 0;
  /// One that is gone already is no error.
  virtual void abort(const Upload& upload) const = 0;

  /// At most `kMostRemovals`, in one request. One that is gone already is no error.
  virtual void remove(std::span<const std::string> keys) const = 0;
  static constexpr std::size_t kMostRemovals = 1000;

  /// True once the store has refused a condition as not implemented, and a write went without it.
  virtual bool lacks_conditions() const = 0;
};

using BucketPtr = std::shared_ptr<const Bucket>;

}  // namespace ckpt

#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ckpt/tensor.h"

// Every call is a request or more, from any thread. It retries what may pass, and throws an I/O
// error that names the object's URL for the rest.

namespace ckpt {

using WallTime = std::chrono::sys_seconds;

/// One version of an object.
struct ObjectInfo {
  std::string key;
  std::uint64_t size = 0;
  std::string version;  ///< The ETag, or whatever else pins it. Empty if the store has nothing.
  WallTime modified = {};
};

struct ListPage {
  std::vector<ObjectInfo> objects;   ///< With whole keys. None ends with a slash.
  std::vector<std::string> folders;  ///< Whole prefixes, each with its slash.
  std::string next;                  ///< Gives the next page. Empty on the last.
};

enum class ListDepth { level, all };

/// The answer to a first read, which needs no listing.
struct FirstRead {
  enum class Outcome {
    found,
    missing,
    /// Many stores say this of a missing object too. `refusal` is the cause, for a message.
    refused,
  };

  Outcome outcome = Outcome::missing;
  ObjectInfo info = {};
  std::string head = {};  ///< Its first bytes.
  SourcePtr whole = {};   ///< Set instead if the server ignores ranges: a temporary copy.
  std::string refusal = {};
};

class Bucket;

/// Objects under keys, which have no leading slash.
class ObjectStore {
 public:
  virtual ~ObjectStore() = default;

  /// As the user would name it, without secrets. An empty key gives the store itself.
  virtual std::string url_of(const std::string& key) const = 0;

  /// `prefix` is empty or ends with a slash. Unset if the store has no listings, or denies them to
  /// this user. Keys are as the store gave them, so they may hold `..` or `//`.
  virtual std::optional<ListPage> list(const std::string& prefix, ListDepth depth,
                                       const std::string& page) const = 0;
  /// Learns the size and version, and reads up to `head_size` bytes, which is at least 1.
  virtual FirstRead first_read(const std::string& key, std::size_t head_size) const = 0;
  /// Fills `out`, which lies inside the object. Throws an error with `ErrorCode::changed` if that
  /// version is gone.
  virtual void read(const ObjectInfo& object, std::uint64_t offset,
                    std::span<std::byte> out) const = 0;

  /// Whether nothing in it can change, as in one commit of a repository.
  virtual bool is_immutable() const { return false; }
  /// Null if it cannot be written.
  virtual const Bucket* bucket() const { return nullptr; }
};

using StorePtr = std::shared_ptr<const ObjectStore>;

}  // namespace ckpt

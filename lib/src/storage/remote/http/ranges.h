#pragma once

#include <functional>

#include "storage/remote/http/client.h"
#include "storage/remote/object_store.h"

// Reading an object by ranges, in the same way from every kind of store.

namespace ckpt::http {

/// How a store asks for one object.
struct ObjectAccess {
  std::string shown;  ///< The URL for messages.
  unsigned most_attempts = 0;
  /// Adds the URL and the credentials to a GET that has its `Range`, `If-Match` and sink, and makes
  /// one attempt, with its redirects. It may change a transient status into a failure that may
  /// pass.
  std::function<Response(Request)> get;
  /// Why the store refused, for a message. It is given any final answer with a status from 300 on.
  /// It throws instead if the trouble is not with this object, but with the credentials or the
  /// store.
  std::function<std::string(const Response&)> explain;
};

/// As `ObjectStore::first_read`, with retries.
FirstRead first_read(const ObjectAccess& access, const std::string& key, std::size_t head_size);

/// As `ObjectStore::read`. A body that breaks off is taken up again where it stopped.
void read_range(const ObjectAccess& access, const ObjectInfo& object, std::uint64_t offset,
                std::span<std::byte> out);

}  // namespace ckpt::http

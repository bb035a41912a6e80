#pragma once

#include <string_view>

#include "storage/remote/object_store.h"

namespace ckpt {

/// How much of an object to take along with the request that opens it.
constexpr std::size_t kRemoteHeadSize = std::size_t{64} << 10;

/// One version of an object. This makes no request. `head` is its first bytes, as far as known.
SourcePtr open_object(StorePtr store, ObjectInfo object, std::string_view head = {});

}  // namespace ckpt

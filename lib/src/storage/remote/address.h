#pragma once

#include <string>
#include <string_view>

#include "storage/remote/object_store.h"

namespace ckpt {

/// A place in a remote store.
struct Address {
  StorePtr store;
  std::string key;  ///< Without a slash at either end. Empty for the store's top.
};

/// Whether it starts with `s3://`, `hf://`, `http://` or `https://`, in any letter case.
bool is_remote(std::string_view text);

/// A remote location in its usual form, which holds no secret. `address_of` finds the secrets again.
/// Makes no request, and throws a usage error if the location is malformed.
std::string plain_url(const std::string& text);

/// Of a result of `plain_url`, or a path made from one. Makes no request.
Address address_of(const std::string& url);

}  // namespace ckpt

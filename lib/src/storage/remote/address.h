#pragma once

#include <string>
#include <string_view>

#include "storage/remote/object_store.h"

namespace ckpt {

/// A place in a remote store.
struct Address {
  StorePtr store;
  /// Empty for the store's top. It has no slash at either end, except that `s3://bucket/a//`, the
  /// folder of the key `a//b`, has `a/`.
  std::string key;
};

/// Whether it starts with `s3://`, `hf://`, `http://` or `https://`, in any letter case.
bool is_remote(std::string_view text);

/// A remote location in its usual form, which holds no secret. `address_of` finds the secrets
/// again. It may hold a mark in their place, which `without_secrets` drops. Makes no request, and
/// throws a usage error if the location is malformed.
std::string plain_url(const std::string& text);

/// Throws a usage error for a folder of a web server, which could only be read by a listing.
void require_entry_or_listing(const std::string& url);
/// Throws a usage error unless its kind of store can be written.
void require_writable_store(const std::string& text);

/// As `pinned_path`.
std::string pinned_url(const std::string& url);

/// Of a result of `plain_url`, or a path made from one. Makes no request.
Address address_of(const std::string& url);

}  // namespace ckpt

#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "storage/remote/object_store.h"

// What the network module's libraries do besides requests. Each call loads the module.

namespace ckpt::http {

// These two give 32 raw bytes.
std::string sha256(std::string_view bytes);
std::string hmac_sha256(std::string_view key, std::string_view bytes);
std::string base64(std::string_view bytes);

/// Leaves only letters, digits and `-._~` as they are.
std::string percent_encoded(std::string_view text);
std::string percent_decoded(std::string_view text);

/// Of a header such as `Last-Modified`.
std::optional<WallTime> parse_date(std::string_view text);

struct XmlElement {
  std::string name;  ///< Without its namespace.
  std::string text;
  std::vector<XmlElement> children;

  /// The first of that name, or null.
  const XmlElement* child(std::string_view child_name) const;
  /// Empty if there is no such child.
  std::string_view text_of(std::string_view child_name) const;
};

/// Unset unless it is one whole, well-formed document. White space before it is allowed.
std::optional<XmlElement> parse_xml(std::string_view text);

}  // namespace ckpt::http

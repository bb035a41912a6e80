#pragma once

#include <map>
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

// JSON from a server. These do not load the module.

struct JsonValue {
  enum class Kind { null, boolean, number, string, array, object };

  Kind kind = Kind::null;
  std::string name;                 ///< If it is a member of an object.
  std::string text;                 ///< Of a string, number or boolean.
  std::vector<JsonValue> children;  ///< The items or members, in their order.

  /// The first member of that name, or null.
  const JsonValue* child(std::string_view child_name) const;
  /// Empty if there is no such member.
  std::string_view text_of(std::string_view child_name) const;
};

/// Unset unless it is one whole document, of under 64 levels and at most 500,000 values.
std::optional<JsonValue> parse_json_tree(std::string_view text);

/// The members of an object, each with its `JsonValue::text`. Unset for any other text.
std::optional<std::map<std::string, std::string>> parse_flat_json(std::string_view text);

}  // namespace ckpt::http

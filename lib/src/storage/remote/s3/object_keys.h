#pragma once

#include <string>
#include <string_view>

namespace ckpt::s3 {

/// Why no object can have this key. Empty if one can.
std::string flaw_of_key(std::string_view key);

/// Uploads and batch removals have their keys in XML, which lacks most control characters.
bool fits_in_xml(std::string_view text);
std::string xml_escaped(std::string_view text);

}  // namespace ckpt::s3

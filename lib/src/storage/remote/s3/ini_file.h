#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ckpt::s3 {

/// Names are in lower case. One that is indented under `s3 =` is "s3.NAME".
using IniSection = std::map<std::string, std::string, std::less<>>;
using IniFile = std::map<std::string, IniSection, std::less<>>;

/// The AWS CLI's dialect. An error gives the number of the line, never its text.
IniFile parse_ini(std::string_view text);

/// Splits at white space, with a shell's quotes and backslashes. Unset if a quote stays open.
std::optional<std::vector<std::string>> shell_words(std::string_view text);

}  // namespace ckpt::s3

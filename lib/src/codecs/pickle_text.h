#pragma once

#include <string>
#include <string_view>

// The arguments of protocol 0's text opcodes.
namespace ckpt {

/// The bytes of a quoted Python 2 string literal.
std::string unescape_string_literal(std::string_view literal);

/// Python's "raw-unicode-escape" as UTF-8.
std::string unescape_raw_unicode(std::string_view text);

/// Gives Python 2's built-in modules and types their present names.
void modernize_global(std::string& module, std::string& name);

double parse_python_float(std::string_view text);

}  // namespace ckpt

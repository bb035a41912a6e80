#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ckpt/dtype.h"

namespace ckpt {

/// The elements in `data` as NumPy prints them in an array: with the fewest digits that tell them
/// apart, up to eight, and padded to one width. The dtype is numeric.
std::vector<std::string> aligned_element_texts(DType dtype, std::string_view data);

/// One element as NumPy prints it alone.
std::string scalar_text(DType dtype, std::string_view element);

/// One element as JSON. A complex one is [real, imaginary].
std::string element_json(DType dtype, std::string_view element);

}  // namespace ckpt

#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "ckpt/dtype.h"

namespace ckpt {

/// The elements in `data` as NumPy prints them in an array: with the fewest digits that tell them
/// apart, up to eight, and padded to one width. Returns what makes the text of one of them, for as
/// long as `data` lasts. The dtype is numeric.
std::function<std::string(std::size_t index)> aligned_element_texts(DType dtype,
                                                                    std::string_view data);

/// One element as NumPy prints it alone.
std::string scalar_text(DType dtype, std::string_view element);

/// One element as JSON. A complex one is [real, imaginary].
std::string element_json(DType dtype, std::string_view element);

}  // namespace ckpt

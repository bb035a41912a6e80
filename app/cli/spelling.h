#pragma once

#include <string>

#include "ckpt/wording.h"

namespace ckpt::app {

/// "--cast-dtype bfloat16=float32"
std::string as_flag(const Setting& setting);

/// A message in the terms of the command line, from the two members that the library has for it.
std::string with_flags(const std::string& text, const Wording& wording);

}  // namespace ckpt::app

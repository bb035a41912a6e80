#pragma once

#include <string>
#include <vector>

#include "ckpt/io.h"
#include "ckpt/transform.h"

namespace ckpt::app {

/// "--cast-dtype bfloat16=float32"
std::string as_flag(const Setting& setting);

// These put the library's messages into the terms of the command line.
void spell_as_flags(Warning& warning);
void spell_as_flags(Finding& finding);
void spell_as_flags(Decision& decision);

}  // namespace ckpt::app

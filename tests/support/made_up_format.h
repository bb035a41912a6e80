#pragma once

#include "formats/registry.h"

namespace ckpt::test {

/// "made-up": a folder with `NAME.array`, which is an npy file, for each tensor, and then `DONE`.
/// The library knows of it only what this says.
Format made_up_format();

}  // namespace ckpt::test

#pragma once

#include "ckpt/verify.h"
#include "model/contents.h"

namespace ckpt {

/// What lies around the values. Keys of different types that give one name, as 1 and "1" do, are
/// findings. Metadata and programs do not count, so a difference there is a warning.
void compare_surroundings(const Contents& expected, const Contents& actual, VerifyReport& report);

}  // namespace ckpt

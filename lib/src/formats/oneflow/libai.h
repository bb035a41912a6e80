#pragma once

#include <optional>

#include "formats/format.h"

namespace ckpt {

/// One of LiBai's `model_0000099` folders, whose parts are OneFlow checkpoints of their own, as one
/// dict of them. Unset if the input is not such a folder.
std::optional<Contents> read_libai_folder(Input& input);

}  // namespace ckpt

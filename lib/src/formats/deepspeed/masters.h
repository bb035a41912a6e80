#pragma once

#include "formats/deepspeed/flat_data.h"
#include "formats/deepspeed/layout.h"
#include "model/contents.h"

namespace ckpt::deepspeed {

/// Its classes only spell the format.
constexpr std::string_view kPackage = "deepspeed.";

/// The weights that the optimizer keeps, in full precision.
struct Masters {
  Weights weights;
  std::size_t ranks = 0;
};

/// Reads the optimizer files. `model` is the first model file, which has the names and shapes, and
/// gets their CRCs and warnings.
Masters read_masters(const Folder& folder, const SaveFiles& files, Contents& model);

}  // namespace ckpt::deepspeed

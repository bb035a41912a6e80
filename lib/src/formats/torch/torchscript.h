#pragma once

#include <string>

#include "codecs/zip_reader.h"
#include "model/contents.h"

namespace ckpt {

/// Marks the tensors that the archive's code declares as parameters or buffers. The pickle alone
/// does not tell those from other attributes.
void note_script_state(Contents& contents, const ZipArchive& zip, const std::string& root);

/// A frozen model keeps its weights among its constants. They get the names that its code uses,
/// `CONSTANTS.c0` and so on.
void add_script_constants(Contents& contents, const Contents& constants);

}  // namespace ckpt

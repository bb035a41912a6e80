#pragma once

#include <string>

#include "codecs/zip_reader.h"
#include "model/contents.h"

namespace ckpt {

/// Completes the module of a TorchScript archive from its constants and its code.
///
/// A frozen or mobile model keeps its weights among its constants. They get the names that its code
/// uses, `CONSTANTS.c0` and so on. The code says which tensors are parameters and buffers, and
/// `Contents::code` gets two digests of it: of what it does, and of its exact text.
void add_script_parts(Contents& contents, const Contents& constants, const ZipArchive& zip,
                      const std::string& root);

}  // namespace ckpt

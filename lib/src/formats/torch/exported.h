#pragma once

#include "codecs/zip_reader.h"
#include "model/contents.h"

// The `.pt2` archives of `torch.export.save` and AOTInductor.
namespace ckpt {

bool is_exported_archive(const ZipArchive& zip);

/// A program's weights and constants in one flat dict. Several programs go under their names.
Contents read_exported_archive(const ZipArchive& zip);

}  // namespace ckpt

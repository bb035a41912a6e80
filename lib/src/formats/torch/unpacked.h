#pragma once

#include "codecs/zip_reader.h"
#include "storage/folder.h"

// A torch file that was unzipped, as browsers and some hosts of data sets do unasked.
namespace ckpt {

/// Whether this is the folder of its records, or holds just that folder.
bool is_unpacked_torch_file(const Folder& folder);

ZipArchive unpacked_records(const Folder& folder);

}  // namespace ckpt

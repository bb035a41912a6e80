#pragma once

#include <cstdint>
#include <string_view>

#include "codecs/zip_reader.h"
#include "model/contents.h"

// The steps that every format built on pickle shares.
namespace ckpt {

/// Reads a pickle into `contents`, with Python's and NumPy's own values lifted. Returns its end.
std::uint64_t read_pickle_into(Contents& contents, const SourcePtr& source,
                               std::uint64_t offset = 0);

/// A file that is one pickle.
Contents read_pickle_file(const SourcePtr& file);

/// Whether the pickle names a class or function of that package.
bool mentions_package(const Graph& graph, std::string_view package);

/// To be called once the framework's tensors are lifted: loads what is still lazy, lists the
/// foreign classes, and marks every value as coming from `framework`.
void finish_pickled(Contents& contents, Framework framework);

void warn_of_trailing_bytes(Contents& contents, std::uint64_t end, std::uint64_t file_size);
void warn_of_unread_bytes(Contents& contents, const ZipArchive& zip);

}  // namespace ckpt

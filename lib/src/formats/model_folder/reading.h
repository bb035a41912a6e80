#pragma once

#include <optional>
#include <string>

#include "formats/common/input.h"

namespace ckpt {

/// The weights of a model's folder, or those of a pipeline's components under their names. Unset if
/// it holds none.
std::optional<Contents> read_model_folder(const Folder& folder, const OpenOptions& options);

/// Whether the path is a model's folder or a pipeline that has weights of that variant.
bool has_variant(const std::string& path, const std::string& variant);

/// Notes where the config of what was read from `input` lies, if it has one. Throws if a variant
/// was asked for and had no part in the reading.
void find_model_folder(Contents& contents, const Location& input, const OpenOptions& options);

/// Likewise for a part of an archive, whose folder is kept with the contents.
void find_archived_model_folder(Contents& contents, const Location& input);

/// The folder at `contents.model_folder` or `own_model_folder(contents)`, which may be archived.
FolderPtr open_model_folder(const Contents& contents, const std::string& path);

/// Makes that the folder of its config and other companion files, as the user asked.
void take_companions_from(Contents& contents, const std::string& folder);

/// The folder of the config that came with the weights, even if the companion files are taken from
/// another. Empty if there is none.
std::string own_model_folder(const Contents& contents);

}  // namespace ckpt

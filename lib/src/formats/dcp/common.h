#pragma once

#include <string>

#include "base/error.h"
#include "formats/common/input.h"
#include "formats/common/nest.h"

namespace ckpt {

/// The folder that was named, or the one around the metadata file that was.
const Folder& dcp_folder(const Input& input);

/// An attribute of a pickled dataclass; `kAbsent` if it has none or that is None.
Value field_of(const Graph& graph, Value object, std::string_view name);

/// Reads a metadata pickle, and passes on to `contents` what Python would import for it beyond
/// the classes of `own_packages`.
Contents read_dcp_metadata(const Folder& folder, const std::string& name,
                           std::initializer_list<std::string_view> own_packages,
                           Contents& contents);

/// For `Abilities`: the metadata has each name as a Python string.
std::string_view dcp_name_problem(std::string_view name);

}  // namespace ckpt

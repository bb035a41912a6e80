#pragma once

#include <map>
#include <string>

#include "formats/oneflow/meta.h"

namespace ckpt {

using Spec = std::map<std::string, VariableMeta, std::less<>>;

/// Reads a spec file: {"tensors": [{"name", "dtype", "shape"}]}.
Spec read_spec(const std::string& path);

}  // namespace ckpt

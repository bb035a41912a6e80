#pragma once

#include <map>
#include <string>

#include "ckpt/runtime.h"
#include "model/contents.h"

namespace ckpt {

/// All of a checkpoint but its named tensors, as one digest for each first part of a name. There
/// can be millions of values, so a manifest does not list them one by one.
struct ValueDigests {
  std::map<std::string, std::string> values;
  std::map<std::string, std::string> traits;
};

/// Reads the tensors that have no names, such as attributes. Manifests store the result, so it must
/// not change.
ValueDigests digest_values(const Contents& contents, const Runtime& runtime);

}  // namespace ckpt

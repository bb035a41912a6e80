#pragma once

#include <string>
#include <string_view>

#include "model/contents.h"
#include "storage/folder.h"

namespace ckpt {

constexpr std::string_view kBundleIndexSuffix = ".index";

/// Reads `PREFIX.index` and the data files beside it. The prefix may lead into a subfolder.
Contents read_bundle(const Folder& folder, const std::string& prefix);

}  // namespace ckpt

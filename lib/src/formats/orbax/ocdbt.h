#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "storage/folder.h"

// OCDBT is TensorStore's B+tree in a few files.
namespace ckpt {

constexpr std::string_view kOcdbtManifest = "manifest.ocdbt";

using OcdbtValues = std::map<std::string, SourcePtr, std::less<>>;

/// The keys of the newest version in this folder. Small values are in memory, and the others are
/// ranges of its files.
OcdbtValues read_ocdbt(const Folder& folder);

/// Throws a "damaged" error unless the bytes end with the CRC-32C of the others. Returns those.
std::string_view checked_by_crc32c(std::string_view bytes, std::string_view what);

}  // namespace ckpt

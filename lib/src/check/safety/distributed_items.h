#pragma once

#include <map>
#include <string>

#include "check/safety/exposure.h"
#include "storage/location.h"

namespace ckpt {

/// `.metadata` or `0.metadata`, the index of torch's or Paddle's distributed checkpoint.
bool is_distributed_metadata_name(std::string_view name);

/// Scans each range of a data file that torch's metadata says to load, and adds it to the exposure
/// under that file's name. Paddle's metadata has none. Throws if the ranges cannot be told.
void scan_distributed_items(const Location& metadata, std::map<std::string, Exposure>& exposures,
                            const Runtime& runtime);

}  // namespace ckpt

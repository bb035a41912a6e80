#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "storage/remote/object_store.h"

namespace ckpt::s3 {

WallTime wall_time_now();

/// "20130524T000000Z"
std::string compact_timestamp(WallTime time);

/// Of "2013-05-24T00:00:00Z", which may have a fraction of a second, and an offset or no zone.
std::optional<WallTime> parse_timestamp(std::string_view text);

}  // namespace ckpt::s3

#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "ckpt/ranks.h"
#include "ckpt/run.h"
#include "ckpt/transform.h"

// The small languages of option values. Each function throws a usage error that names the flag.
namespace ckpt::app {

/// "5GB" is 5 * 10^9 bytes, and "5GiB" 5 * 2^30.
std::uint64_t parse_size(std::string_view flag, std::string_view text);
std::uint64_t parse_count(std::string_view flag, std::string_view text);

std::int64_t parse_signed(std::string_view flag, std::string_view text);

/// "GLOB=AXIS"
Split parse_split(std::string_view text);

/// "DTYPE" or "GLOB=DTYPE"
CastRule parse_cast(std::string_view text);
/// "FROM=TO"
CastRule parse_cast_dtype(std::string_view text);

/// "loss=0.31"
std::pair<std::string, double> parse_metric(std::string_view text);
/// "2:loss:min"
KeepBest parse_keep_best(std::string_view text);

/// At the first "=".
std::pair<std::string, std::string> parse_assignment(std::string_view flag, std::string_view text);

[[noreturn]] void fail_usage(const std::string& message);

}  // namespace ckpt::app

#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "ckpt/commands.h"

// The small languages of option values. Each function throws a usage error that names the option.
namespace ckpt::commands {

/// The value as it is, unless it is empty.
const std::string& parse_text(const Setting& setting);
std::uint64_t parse_count(const Setting& setting);
std::int64_t parse_signed(const Setting& setting);
double parse_real(const Setting& setting);
/// "0.7,0.3"
std::vector<double> parse_reals(const Setting& setting);
/// "5GB" is 5 * 10^9 bytes, and "5GiB" 5 * 2^30.
std::uint64_t parse_size(const Setting& setting);
/// At the first "=".
std::pair<std::string, std::string> parse_assignment(const Setting& setting);

PaddleNames parse_paddle_names(const Setting& setting);
Preset parse_preset(const Setting& setting);
Tied parse_tied(const Setting& setting);

/// "GLOB=AXIS", "GLOB=AXIS:3" or "GLOB=AXIS:8,2,2"
Split parse_split(const Setting& setting);
/// "DTYPE" or "GLOB=DTYPE"
CastRule parse_cast(const Setting& setting);
/// "FROM=TO"
CastRule parse_cast_dtype(const Setting& setting);
/// "FROM=TO"
DTypeView parse_view_dtype(const Setting& setting);
/// "loss=0.31"
std::pair<std::string, double> parse_metric(const Setting& setting);
/// "2:loss:min"
KeepBest parse_keep_best(const Setting& setting);

}  // namespace ckpt::commands

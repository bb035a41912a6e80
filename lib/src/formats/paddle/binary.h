#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "formats/format.h"

namespace ckpt {

constexpr std::string_view kPaddleBinary = "paddle-binary";
constexpr std::string_view kParametersSuffix = ".pdiparams";
constexpr std::string_view kInfoSuffix = ".info";

Evidence probe_paddle_binary(Input& input);
Contents read_paddle_binary(Input& input);

/// The name of a record that has none. Zeros pad it, so that the order of names is that of records.
std::string record_number(std::size_t index, std::size_t count);

/// The program that names the records of the stream `name` in `folder`.
std::optional<Companion> program_beside(const Folder& folder, const std::string& name);

}  // namespace ckpt

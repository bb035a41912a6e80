#pragma once

#include <cstdint>
#include <string_view>

namespace ckpt::zip {

constexpr std::string_view kLocalHeader = "PK\3\4";
constexpr std::string_view kDescriptor = "PK\7\10";
constexpr std::string_view kCentralHeader = "PK\1\2";
constexpr std::string_view kEnd = "PK\5\6";
constexpr std::string_view kEnd64 = "PK\6\6";
constexpr std::string_view kEnd64Locator = "PK\6\7";

constexpr std::uint64_t kLocalHeaderSize = 30;
constexpr std::uint16_t kZip64Extra = 1;
/// In a 32-bit field: the real number is in the zip64 extra.
constexpr std::uint32_t kSeeZip64 = 0xFFFFFFFF;

constexpr std::uint16_t kStored = 0;
constexpr std::uint16_t kDeflated = 8;

}  // namespace ckpt::zip

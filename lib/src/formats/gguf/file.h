#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "engine/output_plan.h"
#include "formats/common/input.h"
#include "model/contents.h"

namespace ckpt::gguf {

constexpr std::string_view kMagic = "GGUF";

constexpr DTypeCode<std::uint32_t> kPlainTypes[] = {
    {DType::float32, 0}, {DType::float16, 1}, {DType::int8, 24},    {DType::int16, 25},
    {DType::int32, 26},  {DType::int64, 27},  {DType::float64, 28}, {DType::bfloat16, 30},
};

/// The most that ggml loads.
constexpr std::size_t kLongestTensorName = 63;
constexpr std::size_t kHighestRank = 4;

/// ggml divides by the length of each axis but the last.
inline bool has_no_rows(const Shape& shape) {
  return !shape.empty() && std::find(shape.begin(), shape.end() - 1, 0) != shape.end() - 1;
}

inline bool is_past_limits(std::string_view name, const Shape& shape) {
  return name.size() > kLongestTensorName || shape.size() > kHighestRank || has_no_rows(shape);
}

/// With its name as the text, for a tensor that was past those limits in its file already. Other
/// programs than llama.cpp read and write such files.
inline constexpr Annotation kPastLimits{"past-ggml-limits"};

/// One file, with any keys about its set still among its keys.
Contents read_file(const SourcePtr& file);
/// The file, or all of the set that it is a part of.
Contents read_set(Input& input);

PlannedBytes plan_file(const Contents& contents);

}  // namespace ckpt::gguf

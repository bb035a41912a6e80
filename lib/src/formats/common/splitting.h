#pragma once

#include <cstdint>

#include "ckpt/io.h"
#include "model/names.h"

// What a `Split` means for one tensor, whether the ranks get files of their own or pieces.
namespace ckpt {

/// Positions along an axis.
struct AxisShare {
  std::int64_t start = 0;
  std::int64_t count = 0;
};

/// Where `length` does not divide evenly, the first ranks get one more, as with OneFlow's `S(axis)`
/// and `torch.tensor_split`.
AxisShare share_of_axis(std::int64_t length, World world);

void require_valid_sections(const Split& split);

/// Counted from the first. Throws unless the tensor has it, and can be cut.
std::uint32_t axis_to_split(const Split& split, const Graph& graph, const Named& tensor);

/// Throws a usage error unless the axis divides into sections of those proportions.
Shape section_lengths(const Shape& shape, std::size_t axis, const Shape& proportions);

}  // namespace ckpt

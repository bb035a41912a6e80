#pragma once

#include <optional>
#include <string>

#include "transform/quantized/stored.h"

// Which scale belongs to which of a weight's values.
namespace ckpt::quantized {

/// For values whose trailing axes share one scale: all of a tensor, an expert or a row. Unset if
/// the shapes say otherwise.
std::optional<BlockGrid> grid_of_whole_axes(const Shape& values, const Shape& scales);

/// The size of the blocks that cut `matrix` into `grid`, both as [out, in]. It is one of the
/// config's, or `usual`. Without a config, it must follow from the shapes.
BlockSize block_size(const Stored& stored, BlockSize matrix, BlockSize grid,
                     std::optional<BlockSize> usual = {});

/// "in blocks of 128 x 128", "in groups of 32"
std::string describe_blocks(BlockSize size);

/// Applies scales and zero points that have one entry for each group of inputs. `axis` is that of
/// the inputs in all three matrices, and the weight's `g_idx` says which group an input is in.
Plain scale_by_group_index(const Stored& stored, const Tensor& values, std::size_t axis,
                           const Tensor& scales, const std::optional<Tensor>& zeros);

/// The last two axes.
BlockSize matrix_size(const Shape& shape);

}  // namespace ckpt::quantized

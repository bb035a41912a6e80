#include "transform/quantized/blocks.h"

#include <algorithm>
#include <bit>

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"
#include "sources/quantized/picked.h"

namespace ckpt::quantized {
namespace {

// The number of blocks rarely gives their size: 200 rows in two blocks may be 100 + 100 or
// 128 + 72. It does if only one size is possible, or if a power of two divides the axis so.
std::optional<std::uint64_t> settled_side(std::uint64_t extent, std::uint64_t blocks) {
  const std::uint64_t least = divide_up(extent, blocks);
  if (divide_up(extent, least) != blocks) return std::nullopt;
  const bool is_only_one = blocks == 1 || divide_up(extent, least + 1) != blocks;
  if (is_only_one || (extent % blocks == 0 && std::has_single_bit(least))) return least;
  return std::nullopt;
}

std::string describe_size(BlockSize size) {
  return size.second == UINT64_MAX ? "whole rows" : fmt::format("{} x {}", size.first, size.second);
}

[[noreturn]] void fail_other_blocks(const Stored& stored) {
  std::vector<std::string> sizes;
  sizes.reserve(stored.settings.blocks.size());
  for (const BlockSize& size : stored.settings.blocks) sizes.push_back(describe_size(size));
  stored.fail_misfit(Role::scales, fmt::format("blocks of {}, as {} says", join(sizes, " or "),
                                               printable(stored.settings.path)));
}

}  // namespace

std::optional<BlockGrid> grid_of_whole_axes(const Shape& values, const Shape& scales) {
  Shape leading = scales;
  while (!leading.empty() && leading.back() == 1) leading.pop_back();
  if (leading.size() > values.size() || !std::equal(leading.begin(), leading.end(), values.begin()))
    return std::nullopt;
  const std::uint64_t count = element_count(values);
  return runs_of(count / std::max<std::uint64_t>(element_count(leading), 1), count);
}

BlockSize block_size(const Stored& stored, BlockSize matrix, BlockSize grid,
                     std::optional<BlockSize> usual) {
  if (grid.first == 0 || grid.second == 0 || grid.first > matrix.first ||
      grid.second > matrix.second)
    stored.fail_misfit(Role::scales);
  std::set<BlockSize> fitting;
  const auto consider = [&](BlockSize size) {
    if (grid ==
        BlockSize(divide_up(matrix.first, size.first), divide_up(matrix.second, size.second)))
      fitting.emplace(std::min(size.first, matrix.first), std::min(size.second, matrix.second));
  };
  std::ranges::for_each(stored.settings.blocks, consider);
  if (fitting.empty() && usual) consider(*usual);
  if (fitting.size() == 1) return *fitting.begin();
  if (fitting.empty() && !stored.settings.blocks.empty()) fail_other_blocks(stored);
  const std::optional<std::uint64_t> rows = settled_side(matrix.first, grid.first);
  const std::optional<std::uint64_t> columns = settled_side(matrix.second, grid.second);
  if (!fitting.empty() || !rows || !columns) {
    stored.fail_unsettled(fmt::format("the size of the blocks that cut {} values into {}",
                                      describe_size(matrix), describe_size(grid)));
  }
  return {*rows, *columns};
}

std::string describe_blocks(BlockSize size) {
  return size.first == 1 ? fmt::format("in groups of {}", size.second)
                         : "in blocks of " + describe_size(size);
}

Plain scale_by_group_index(const Stored& stored, const Tensor& values, std::size_t axis,
                           const Tensor& scales, const std::optional<Tensor>& zeros) {
  const Tensor& index = stored.get(Role::groups);
  if (values.shape.size() != 2 || index.shape != Shape{values.shape[axis]})
    stored.fail_misfit(Role::groups, "one number for each input");
  if (scales.shape.size() != 2 || scales.shape[1 - axis] != values.shape[1 - axis])
    stored.fail_misfit(Role::scales);
  const std::vector<std::int64_t> groups = stored.integers(Role::groups);
  const auto size = static_cast<std::uint64_t>(std::ranges::count(groups, 0));
  bool is_in_order = size > 0 && std::cmp_equal(divide_up(groups.size(), size), scales.shape[axis]);
  for (std::size_t i = 0; i < groups.size(); ++i) {
    if (groups[i] < 0 || groups[i] >= scales.shape[axis]) {
      fail_damaged("{} names the group {}, but {} has {}", quote(stored.name_of(Role::groups)),
                   groups[i], quote(stored.name_of(Role::scales)),
                   count_of(static_cast<std::uint64_t>(scales.shape[axis]), "group"));
    }
    is_in_order = is_in_order && std::cmp_equal(groups[i], i / size);
  }
  const auto [rows, columns] = matrix_size(values.shape);
  if (is_in_order) {
    const BlockGrid grid{rows, columns, axis == 0 ? size : 1, axis == 0 ? 1 : size};
    return {stored.scale(values, {grid, scales, zeros}), describe_blocks({1, size})};
  }
  Scaling each{runs_of(1, rows * columns), pick_along(scales, axis, index)};
  if (zeros) each.zeros = pick_along(*zeros, axis, index);
  return {stored.scale(values, each), "in the groups of its g_idx"};
}

BlockSize matrix_size(const Shape& shape) {
  return {static_cast<std::uint64_t>(shape[shape.size() - 2]),
          static_cast<std::uint64_t>(shape.back())};
}

}  // namespace ckpt::quantized

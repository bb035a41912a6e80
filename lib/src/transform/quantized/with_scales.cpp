// FP8, FP4 and integers with a tensor of scales beside them.
#include <algorithm>

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"
#include "kernels/cast.h"
#include "sources/basic.h"
#include "sources/quantized/unpacked.h"
#include "sources/views.h"
#include "transform/quantized/blocks.h"

namespace ckpt::quantized {
namespace {

constexpr std::uint64_t kMxGroup = 32;
constexpr std::uint64_t kNvGroup = 16;

bool is_exponent(DType dtype) {
  return dtype == DType::uint8 || dtype == DType::float8_e8m0fnu;
}

// Two to a byte, the low nibble first.
Tensor unpack_e2m1(const Tensor& packed) {
  std::string table;
  for (const float sign : {1.0F, -1.0F}) {
    for (const float size : {0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F})
      append_number(table, sign * size);
  }
  Shape shape = packed.shape;
  if (packed.dtype != DType::float4_e2m1fn) shape.back() *= 2;
  const auto count = static_cast<std::int64_t>(element_count(shape));
  return reshape(unpack_rows(dense_bytes(packed), {count}, {4, 0, memory_source(std::move(table))}),
                 shape);
}

// As numbers, with their own scale applied if they have one.
Tensor scales_of(const Stored& stored) {
  Tensor scales = stored.get(Role::scales);
  if (is_exponent(scales.dtype)) {
    scales.dtype = DType::float8_e8m0fnu;
  } else {
    scales = stored.floats(Role::scales);
  }
  // ModelOpt gives a grid of blocks two more axes.
  if (const Shape grid = scales.shape; stored.get(Role::values).shape.size() == 2 &&
                                       grid.size() == 4 && grid[1] == 1 && grid[3] == 1)
    scales = reshape(scales, {grid[0], grid[2]});
  for (const Role role : {Role::divisor, Role::factor}) {
    if (!stored.has(role)) continue;
    const std::optional<BlockGrid> grid = grid_of_whole_axes(scales.shape, stored.get(role).shape);
    if (!grid) stored.fail_misfit(role);
    scales = stored.scale(scales, {*grid, stored.floats(role), {}, role == Role::divisor});
  }
  return scales;
}

bool needs_zeros(const Stored& stored) {
  return stored.has(Role::zeros) ||
         (stored.settings.some_asymmetric && !stored.settings.some_symmetric);
}

std::optional<Tensor> unpacked_zeros(const Stored& stored) {
  if (!needs_zeros(stored)) return std::nullopt;
  Tensor zeros = stored.get(Role::zeros);
  const Shape& shape = stored.get(Role::scales).shape;
  if (!can_cast(zeros.dtype, DType::float32)) stored.fail_misfit(Role::zeros);
  if (element_count(zeros.shape) == 1)
    return Tensor{zeros.dtype, shape, Shape(shape.size()), zeros.offset, zeros.storage};
  const auto long_axes = [](Shape axes) {
    while (!axes.empty() && axes.back() == 1) axes.pop_back();
    return axes;
  };
  if (long_axes(zeros.shape) != long_axes(shape))
    stored.fail_misfit(Role::zeros, "one for each scale");
  return reshape(zeros, shape);
}

// transformers gives the two halves of a fused stack a scale each, even where one block would
// cover both.
bool is_scaled_by_halves(const Stored& stored, BlockSize matrix, BlockSize grid) {
  return stored.settings.has("fp8") && last_part(stored.weight.name) == "gate_up_proj" &&
         grid.first == 2 && matrix.first % 2 == 0 &&
         std::ranges::all_of(stored.settings.blocks,
                             [&](BlockSize size) { return size.first >= matrix.first; });
}

Plain scale_by_shapes(const Stored& stored, const Tensor& values, const Tensor& scales,
                      const std::optional<Tensor>& zeros, std::optional<BlockSize> usual) {
  if (const std::optional<BlockGrid> grid = grid_of_whole_axes(values.shape, scales.shape)) {
    return {stored.scale(values, {*grid, scales, zeros}),
            "with " + count_of(element_count(scales.shape), "scale")};
  }
  if (values.shape.size() < 2 || scales.shape.size() != values.shape.size() ||
      !std::equal(values.shape.begin(), values.shape.end() - 2, scales.shape.begin()))
    stored.fail_misfit(Role::scales);
  BlockSize matrix = matrix_size(values.shape);
  BlockSize grid = matrix_size(scales.shape);
  if (is_scaled_by_halves(stored, matrix, grid)) {
    matrix.first /= 2;
    grid.first = 1;
  }
  const BlockSize size = block_size(stored, matrix, grid, usual);
  return {
      stored.scale(values, {{matrix.first, matrix.second, size.first, size.second}, scales, zeros}),
      describe_blocks(size)};
}

Plain with_scales(const Stored& stored, const Tensor& values, std::string_view kind,
                  const std::optional<Tensor>& zeros, std::optional<BlockSize> usual = {}) {
  const Tensor scales = scales_of(stored);
  // compressed-tensors fills an index that it does not use with -1.
  const bool is_indexed =
      stored.has(Role::groups) &&
      !std::ranges::all_of(stored.integers(Role::groups), [](auto group) { return group == -1; });
  const Plain plain = is_indexed ? scale_by_group_index(stored, values, 1, scales, zeros)
                                 : scale_by_shapes(stored, values, scales, zeros, usual);
  return {plain.tensor, fmt::format("{} {}", kind, plain.how)};
}

// Whether there is a scale for each `group` values of a row, at two to a byte.
bool has_groups_of(const Stored& stored, std::uint64_t group) {
  const Tensor& packed = stored.get(Role::values);
  Shape shape = stored.get(Role::scales).shape;
  if (shape.empty()) return false;
  shape.back() *=
      static_cast<std::int64_t>(packed.dtype == DType::float4_e2m1fn ? group : group / 2);
  return shape == packed.shape;
}

// MXFP4 or NVFP4, whose groups have one size.
Plain plain_of_fp4(const Stored& stored) {
  const bool is_mx = is_exponent(stored.get(Role::scales).dtype);
  const std::uint64_t group = is_mx ? kMxGroup : kNvGroup;
  if (!has_groups_of(stored, group))
    stored.fail_misfit(Role::scales, fmt::format("one for each {} values of 4 bits", group));
  if (!is_mx && !stored.has(Role::factor)) stored.get(Role::divisor);
  if (stored.has(Role::groups)) stored.fail_misfit(Role::groups);
  const Tensor values = unpack_e2m1(stored.get(Role::values));
  const std::optional<Tensor> zeros =
      stored.has(Role::zeros) ? unpacked_zeros(stored) : std::nullopt;
  return {
      stored.scale(values, {runs_of(group, element_count(values.shape)), scales_of(stored), zeros}),
      is_mx ? "MXFP4" : "NVFP4"};
}

Plain plain_of_int8(const Stored& stored) {
  const Tensor& values = stored.get(Role::values);
  if (stored.settings.has("fp8")) {
    if (values.shape.empty()) stored.fail_misfit(Role::values);
    return with_scales(stored, unpack_e2m1(values), "FP4", std::nullopt, BlockSize{1, kMxGroup});
  }
  if (is_exponent(stored.get(Role::scales).dtype) && has_groups_of(stored, kMxGroup))
    return plain_of_fp4(stored);
  if (!stored.name_of(Role::scales).ends_with("_scale"))
    stored.fail_unsettled("whether int8 stands for integers or for pairs of 4-bit floats");
  return with_scales(stored, values, "int8", unpacked_zeros(stored));
}

}  // namespace

Plain plain_of_scaled(const Stored& stored) {
  const Tensor& values = stored.get(Role::values);
  const bool has_exponents = is_exponent(stored.get(Role::scales).dtype);
  if (is_float8(values.dtype)) {
    return with_scales(stored, values, to_string(values.dtype), unpacked_zeros(stored),
                       has_exponents ? std::optional(BlockSize{1, kMxGroup}) : std::nullopt);
  }
  if (values.dtype == DType::int8 || (is_float4(values.dtype) && stored.settings.has("fp8")))
    return plain_of_int8(stored);
  if (is_float4(values.dtype) || has_exponents || stored.has(Role::factor) ||
      is_float8(stored.get(Role::scales).dtype))
    return plain_of_fp4(stored);
  // Without a zero point no weight could be negative, so the bytes are packed, as BitNet's are.
  if (!stored.has(Role::zeros))
    stored.fail_misfit(Role::values, "a zero point for uint8; this may be BitNet's packing");
  return with_scales(stored, values, "uint8", unpacked_zeros(stored));
}

Plain plain_of_packed(const Stored& stored) {
  const Tensor& words = stored.get(Role::values);
  if (words.dtype == DType::uint8) return plain_of_fp4(stored);
  if (words.dtype != DType::int32 || words.shape.size() < 2) stored.fail_misfit(Role::values);
  const Shape shape = stored.integers(Role::shape);
  element_count(shape);
  if (shape.size() != words.shape.size() ||
      !std::equal(shape.begin(), shape.end() - 1, words.shape.begin()))
    stored.fail_misfit(Role::shape);
  const unsigned bits = stored.bits({1, 2, 3, 4, 5, 6, 7, 8}, [&](unsigned each) {
    return words_for(shape.back(), each) == words.shape.back();
  });
  const float lowest = -static_cast<float>(1U << (bits - 1));
  std::optional<Tensor> zeros;
  if (stored.has(Role::zeros) && stored.get(Role::zeros).dtype == DType::int32) {
    Shape packed = stored.get(Role::scales).shape;
    if (packed.size() < 2) stored.fail_misfit(Role::zeros);
    const std::int64_t rows = packed[packed.size() - 2];
    packed[packed.size() - 2] = words_for(rows, bits);
    if (stored.get(Role::zeros).shape != packed)
      stored.fail_misfit(Role::zeros, format_shape(packed));
    zeros = unpack_columns(stored.get(Role::zeros), rows, bits, lowest);
  } else {
    zeros = unpacked_zeros(stored);
  }
  return with_scales(stored, unpack_rows(dense_bytes(words), shape, {bits, lowest}),
                     fmt::format("{}-bit integers", bits), zeros);
}

Plain plain_of_mx_blocks(const Stored& stored) {
  const Tensor& blocks = stored.get(Role::values);
  const Shape& shape = blocks.shape;
  if (shape.size() != 4 || shape[3] != kMxGroup / 2)
    stored.fail_misfit(Role::values, "[experts, out, in / 32, 16]");
  const Shape grid = {shape[0], shape[1], shape[2]};
  if (!is_exponent(stored.get(Role::scales).dtype) || stored.get(Role::scales).shape != grid)
    stored.fail_misfit(Role::scales, describe(DType::uint8, grid));
  const Tensor values = unpack_e2m1(reshape(blocks, {shape[0], shape[1], shape[2] * shape[3]}));
  const BlockGrid groups = runs_of(kMxGroup, element_count(values.shape));
  return swapped({stored.scale(values, {groups, scales_of(stored)}), "MXFP4"});
}

}  // namespace ckpt::quantized

// GPTQ and AWQ, which use the same names, and both store a weight as [in, out].
#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "sources/quantized/unpacked.h"
#include "transform/quantized/blocks.h"

namespace ckpt::quantized {
namespace {

Plain scale_groups_in_order(const Stored& stored, const Tensor& values, const Tensor& zeros,
                            std::optional<BlockSize> usual = {}) {
  const Tensor& scales = stored.floats(Role::scales);
  const auto [inputs, outputs] = matrix_size(values.shape);
  const BlockSize size =
      block_size(stored, {outputs, inputs}, {outputs, matrix_size(scales.shape).first}, usual);
  return {stored.scale(values, {{inputs, outputs, size.second, 1}, scales, zeros}),
          describe_blocks(size)};
}

// GPTQ stores each zero point less one, and its second version does not. Without a config, that
// shows only in a symmetric weight, whose zero points all lie in the middle.
float lowest_zero(const Stored& stored, unsigned bits) {
  if (stored.settings.has("gptq")) return stored.settings.is_gptq_v2 ? 0 : 1;
  constexpr std::uint64_t kSample = 4096;
  const Tensor fields =
      unpack_rows(dense_bytes(stored.get(Role::zeros)), stored.get(Role::scales).shape, {bits});
  std::vector<float> sample(std::min(kSample, element_count(fields.shape)));
  if (!sample.empty()) fields.storage->read(0, std::as_writable_bytes(std::span(sample)));
  const auto middle = static_cast<float>(1U << (bits - 1));
  for (const float lowest : {1.0F, 0.0F}) {
    if (std::ranges::count(sample, middle - lowest) == std::ssize(sample)) return lowest;
  }
  stored.fail_unsettled("whether the zero points are those of gptq or of gptq_v2");
}

Plain plain_of_gptq(const Stored& stored) {
  const Tensor& words = stored.get(Role::values);
  const Tensor& scales = stored.floats(Role::scales);
  const Tensor& zero_words = stored.get(Role::zeros);
  if (scales.shape[1] != words.shape[1]) stored.fail_misfit(Role::scales, "GPTQ's [groups, out]");
  const bool is_indexed = stored.has(Role::groups) || stored.settings.reorders_inputs;
  const auto inputs_for = [&](unsigned bits) {
    return is_indexed ? static_cast<std::int64_t>(element_count(stored.get(Role::groups).shape))
                      : words.shape[0] * 32 / bits;
  };
  // Only the config could say that a last word is not full.
  const auto fill = [&](std::int64_t fields, unsigned bits, std::int64_t count) {
    return words_for(fields, bits) == count &&
           (fields * bits % 32 == 0 || !stored.settings.bits.empty());
  };
  const unsigned bits = stored.bits({2, 3, 4, 8}, [&](unsigned each) {
    return fill(scales.shape[1], each, zero_words.shape[1]) &&
           fill(inputs_for(each), each, words.shape[0]);
  });
  const Tensor values = unpack_columns(words, inputs_for(bits), bits, 0);
  const Tensor zeros =
      unpack_rows(dense_bytes(zero_words), scales.shape, {bits, lowest_zero(stored, bits)});
  const Plain plain = is_indexed ? scale_by_group_index(stored, values, 0, scales, zeros)
                                 : scale_groups_in_order(stored, values, zeros);
  return {plain.tensor, fmt::format("{}-bit GPTQ {}", bits, plain.how)};
}

Plain plain_of_awq(const Stored& stored) {
  const Tensor& words = stored.get(Role::values);
  const Shape& grid = stored.get(Role::scales).shape;
  if (grid[1] != words.shape[1] * 8)
    stored.fail_misfit(Role::scales, "[groups, out], as in AWQ's gemm layout");
  if (stored.get(Role::zeros).shape[1] != words.shape[1]) stored.fail_misfit(Role::zeros);
  if (stored.has(Role::groups)) stored.fail_misfit(Role::groups);
  const PackedFields fields{.order = {0, 4, 1, 5, 2, 6, 3, 7}};
  // AWQ has no short groups.
  std::optional<BlockSize> even;
  if (stored.settings.blocks.empty() && grid[0] > 0 && words.shape[0] % grid[0] == 0)
    even.emplace(1, static_cast<std::uint64_t>(words.shape[0] / grid[0]));
  const Plain plain = scale_groups_in_order(
      stored, unpack_rows(dense_bytes(words), {words.shape[0], grid[1]}, fields),
      unpack_rows(dense_bytes(stored.get(Role::zeros)), grid, fields), even);
  return {plain.tensor, "4-bit AWQ " + plain.how};
}

}  // namespace

Plain plain_of_qweight(const Stored& stored) {
  const Tensor& words = stored.get(Role::values);
  if (words.dtype != DType::int32 || words.shape.size() != 2)
    stored.fail_misfit(Role::values, "a matrix of int32, as in GPTQ and AWQ's gemm layout");
  const Shape& grid = stored.floats(Role::scales).shape;
  if (grid.size() != 2) stored.fail_misfit(Role::scales, "[groups, out]");
  const bool looks_like_awq = grid[1] == words.shape[1] * 8;
  if (!looks_like_awq && grid[1] != words.shape[1]) {
    stored.fail_misfit(Role::scales,
                       "GPTQ or AWQ's gemm layout; Marlin and AWQ's gemv are not supported");
  }
  const Tensor& zeros = stored.get(Role::zeros);
  if (zeros.dtype != DType::int32 || zeros.shape.size() != 2 || zeros.shape[0] != grid[0])
    stored.fail_misfit(Role::zeros, "a row of int32 for each group");
  const bool is_awq =
      stored.settings.has("awq") || (!stored.settings.has("gptq") && looks_like_awq);
  const Plain plain = is_awq ? plain_of_awq(stored) : plain_of_gptq(stored);
  return stored.is_conv1d() ? plain : swapped(plain);
}

}  // namespace ckpt::quantized

// NF4, FP4 and int8, as bitsandbytes saves them.
#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"
#include "codecs/json.h"
#include "model/expect.h"
#include "sources/elementwise.h"
#include "sources/quantized/unpacked.h"
#include "sources/views.h"
#include "transform/quantized/blocks.h"

namespace ckpt::quantized {
namespace {

/// What the JSON in a weight's `quant_state` tensor says.
struct QuantState {
  Shape shape;
  std::uint64_t block = 0;
  std::uint64_t nested_block = 0;  ///< 0 unless the scales are quantized too.
  float nested_offset = 0;
};

QuantState parse_state(const std::string& text) {
  Graph graph;
  const Value root = expect_dict(graph, parse_json(graph, text), "its quant_state");
  const auto size_at = [&](std::string_view key) {
    const std::int64_t size = expect_integer(graph, graph.find(root, key), key);
    if (size <= 0) fail_damaged("its {} is {}", key, size);
    return static_cast<std::uint64_t>(size);
  };
  QuantState state{expect_shape(graph, graph.find(root, "shape"), "the shape in its quant_state"),
                   size_at("blocksize")};
  if (graph.find(root, "nested_blocksize") == kAbsent) return state;
  state.nested_block = size_at("nested_blocksize");
  const Value offset = graph.find(root, "nested_offset");
  state.nested_offset = graph.is(offset, Kind::real)
                            ? static_cast<float>(graph.real(offset))
                            : static_cast<float>(expect_integer(graph, offset, "nested_offset"));
  return state;
}

const Tensor& with_count(const Stored& stored, Role role, std::uint64_t count) {
  if (element_count(stored.get(role).shape) != count)
    stored.fail_misfit(role, count_of(count, "element"));
  return stored.get(role);
}

const Tensor& floats_with_count(const Stored& stored, Role role, std::uint64_t count) {
  with_count(stored, role, count);
  return stored.floats(role);
}

SourcePtr table_of(const Stored& stored, Role role, std::uint64_t count) {
  return dense_bytes(
      cast_tensor(floats_with_count(stored, role, count), DType::float32, {stored.name_of(role)}));
}

Tensor absmax_of(const Stored& stored, const QuantState& state, std::uint64_t count) {
  if (state.nested_block == 0) {
    if (stored.has(Role::factor)) stored.fail_misfit(Role::factor, "a nested_blocksize for it");
    return floats_with_count(stored, Role::scales, count);
  }
  const Tensor& codes = with_count(stored, Role::scales, count);
  if (codes.dtype != DType::uint8) stored.fail_misfit(Role::scales, "uint8");
  const Tensor centred =
      stored.scale(unpack_rows(dense_bytes(codes), {static_cast<std::int64_t>(count)},
                               {8, 0, table_of(stored, Role::factor_table, 256)}),
                   {runs_of(state.nested_block, count),
                    floats_with_count(stored, Role::factor, divide_up(count, state.nested_block))});
  return stored.scale(centred,
                      {runs_of(count, count), constant(1), constant(-state.nested_offset)});
}

// transformers turns a Conv1D into a Linear before it quantizes.
Plain in_plain_layout(const Stored& stored, const Plain& plain) {
  return plain.tensor.shape.size() == 2 && stored.is_conv1d() ? swapped(plain) : plain;
}

}  // namespace

Plain plain_of_bnb_4bit(const Stored& stored) {
  const std::string& state_name = stored.name_of(Role::format);
  const std::string type = state_name.substr(state_name.rfind("__") + 2);
  if (type != "nf4" && type != "fp4")
    fail_unsupported("{} does not support bitsandbytes' type {}", Option::dequantize, quote(type));
  const QuantState state = parse_state(stored.bytes(Role::format));
  const std::uint64_t count = element_count(state.shape);
  const Tensor& packed = stored.get(Role::values);
  if (byte_size(packed) != divide_up(count, 2))
    stored.fail_misfit(Role::values, "4 bits for each element of " + format_shape(state.shape));
  const Tensor values =
      unpack_rows(dense_bytes(packed), {static_cast<std::int64_t>(count)},
                  {4, 0, table_of(stored, Role::table, 16), {1, 0, 3, 2, 5, 4, 7, 6}});
  const Tensor absmax = absmax_of(stored, state, divide_up(count, state.block));
  return in_plain_layout(
      stored, {reshape(stored.scale(values, {runs_of(state.block, count), absmax}), state.shape),
               fmt::format("bitsandbytes' {} {}", type, describe_blocks({1, state.block}))});
}

Plain plain_of_bnb_8bit(const Stored& stored) {
  const Tensor& values = stored.get(Role::values);
  if (values.dtype != DType::int8 || values.shape.size() != 2)
    stored.fail_misfit(Role::values, "a matrix of int8");
  if (stored.has(Role::format) && stored.integers(Role::format) != std::vector<std::int64_t>{0}) {
    fail_unsupported("{} says that its bytes are in tiles for a GPU, which {} does not support",
                     quote(stored.name_of(Role::format)), Option::dequantize);
  }
  const auto [rows, columns] = matrix_size(values.shape);
  const std::uint64_t count = rows * columns;
  // In two steps, each rounded, as bitsandbytes does it.
  const Tensor large = stored.scale(
      values, {runs_of(columns, count), floats_with_count(stored, Role::scales, rows)});
  return in_plain_layout(
      stored,
      {stored.scale(large, {runs_of(count, count), constant(1.0F / 127)}), "bitsandbytes' int8"});
}

}  // namespace ckpt::quantized

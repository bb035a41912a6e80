// torch's quantized tensors, which hold their own scales.
#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"
#include "kernels/cast.h"
#include "model/expect.h"
#include "model/outsized.h"
#include "sources/basic.h"
#include "sources/quantized/unpacked.h"
#include "sources/views.h"
#include "transform/quantized/stored.h"

namespace ckpt::quantized {
namespace {

double number_in(const Graph& graph, Value value) {
  if (graph.is(value, Kind::real)) return graph.real(value);
  return static_cast<double>(expect_integer(graph, value, "a scale or zero point"));
}

// A tensor or, in old files, a list.
Tensor per_channel(const Graph& graph, Value value, std::int64_t channels) {
  Tensor found;
  if (graph.is(value, Kind::tensor)) {
    const TensorNode& node = graph.tensor(value);
    if (node.layout != Layout::dense || !can_cast(node.view.dtype, DType::float64))
      fail_damaged("its scales or zero points are not plain numbers");
    require_readable(node);
    found = node.view;
  } else {
    const std::span<const Value> items = expect_sequence(graph, value, "its scales");
    std::string bytes;
    for (const Value item : items) append_number(bytes, number_in(graph, item));
    found = make_tensor(DType::float64, {std::ssize(items)}, memory_source(std::move(bytes)));
  }
  if (found.shape != Shape{channels}) {
    fail_damaged("it has {} channels, but scales or zero points of the shape {}", channels,
                 format_shape(found.shape));
  }
  return found;
}

Tensor integers_of(Tensor view) {
  switch (view.dtype) {
    case DType::qint8: view.dtype = DType::int8; return view;
    case DType::quint8: view.dtype = DType::uint8; return view;
    case DType::qint32: view.dtype = DType::int32; return view;
    case DType::quint4x2:
    case DType::quint2x4: {
      const auto count = static_cast<std::int64_t>(element_count(view.shape));
      return reshape(unpack_rows(dense_bytes(view), {count}, {bit_width(view.dtype)}), view.shape);
    }
    default: fail_damaged("a quantized tensor holds {} data", to_string(view.dtype));
  }
}

}  // namespace

Plain plain_of_torch(const Stored& stored) {
  const Graph& graph = stored.graph;
  const Tensor& view = stored.get(Role::values);
  const Tensor values = integers_of(view);
  const Value details = graph.tensor(stored.tensors[stored.weight.values()].value).details;
  const std::span<const Value> items = expect_sequence(graph, details, "its quantization", 3);
  if (!graph.is(items[0], Kind::symbol)) fail_damaged("its quantization names no scheme");
  const std::string_view scheme = graph.symbol_name(items[0]);
  if (scheme == "per_tensor_affine") {
    const std::uint64_t count = element_count(view.shape);
    const auto scale = static_cast<float>(number_in(graph, items[1]));
    const auto zero = static_cast<float>(number_in(graph, items[2]));
    return {stored.scale(values, {runs_of(count, count), constant(scale), constant(zero)}),
            fmt::format("{} with the scale {} and the zero point {}", to_string(view.dtype), scale,
                        zero)};
  }
  if (scheme != "per_channel_affine" && scheme != "per_channel_affine_float_qparams")
    fail_unsupported("{} does not support torch's scheme {}", Option::dequantize, quote(scheme));
  const std::int64_t axis =
      expect_integer(graph, items.size() > 3 ? items[3] : kAbsent, "its axis");
  if (axis < 0 || axis >= std::ssize(view.shape))
    fail_damaged("it is quantized along the axis {}, which it lacks", axis);
  const std::int64_t channels = view.shape[static_cast<std::size_t>(axis)];
  const std::uint64_t inner = element_count({view.shape.begin() + axis + 1, view.shape.end()});
  return {stored.scale(values, {runs_of(inner, inner * static_cast<std::uint64_t>(channels)),
                                per_channel(graph, items[1], channels),
                                per_channel(graph, items[2], channels)}),
          fmt::format("{} with scales along axis {}", to_string(view.dtype), axis)};
}

}  // namespace ckpt::quantized

#include "codecs/numpy_objects.h"

#include <algorithm>

#include "codecs/numpy_types.h"
#include "codecs/python_values.h"
#include "kernels/cast.h"
#include "model/bytes.h"
#include "model/error.h"
#include "model/expect.h"
#include "model/text.h"

namespace ckpt {
namespace {

constexpr std::string_view kMultiarray = "numpy.core.multiarray";

void respell(Graph& graph, Value symbol) {
  const std::string_view module = graph.symbol_module(symbol);
  const std::string_view name = graph.symbol_name(symbol);
  if (module == "numpy._core.multiarray" || module == "numpy.core._multiarray_umath") {
    graph.replace(symbol, graph.add_symbol(kMultiarray, name));
  } else if (module == "numpy._core.numeric") {
    graph.replace(symbol, graph.add_symbol("numpy.core.numeric", name));
  }
}

struct PickledDType {
  std::string_view code;
  std::optional<DType> dtype;
  bool big_endian = false;
};

PickledDType read_dtype(const Graph& graph, Value value) {
  if (!is_call(graph, value, "numpy", "dtype") || arguments_of(graph, value).empty()) {
    fail_damaged("an array's dtype is not a NumPy dtype");
  }
  const Value type = arguments_of(graph, value)[0];
  const auto state = expect_sequence(graph, graph.part(value, Part::state), "a dtype's state", 2);
  const std::string_view order = expect_string(graph, state[1], "a dtype's byte order");
  if (order.size() != 1 || order.find_first_of("<>|=") != 0) {
    fail_damaged("{} is not a byte order", quote(order));
  }
  PickledDType result{{}, std::nullopt, order == ">"};
  if (graph.is(type, Kind::string)) {
    result.code = graph.text(type);
    result.dtype = dtype_of_numpy_code(result.code);
  } else if (graph.is(type, Kind::symbol) && graph.symbol_module(type) == "ml_dtypes") {
    result.dtype = dtype_named(graph.symbol_name(type));
    if (result.dtype && family(*result.dtype) != Family::floating) result.dtype.reset();
  }
  return result;
}

Value add_array(Graph& graph, const ArrayHeader& header, Value data) {
  SourcePtr bytes = payload_of(graph, data, byte_size(header.dtype, header.shape));
  return graph.add_tensor({.view = array_tensor(header, std::move(bytes)), .bare_array = true});
}

// The state is ([version,] shape, dtype, Fortran order, data).
Value from_reconstruct(Graph& graph, Value object) {
  const std::span<const Value> arguments = arguments_of(graph, object);
  if (arguments.empty() || !graph.is_symbol(arguments[0], "numpy", "ndarray")) return kAbsent;
  const auto state =
      expect_sequence(graph, graph.part(object, Part::state), "an array's state", 4).last(4);
  const PickledDType type = read_dtype(graph, state[1]);
  if (!type.dtype) return kAbsent;
  return add_array(graph,
                   {*type.dtype, type.big_endian, expect_flag(graph, state[2], "an array's order"),
                    expect_shape(graph, state[0], "an array's shape")},
                   state[3]);
}

void permute(Tensor& tensor, const Shape& axes) {
  Shape sorted = axes;
  std::sort(sorted.begin(), sorted.end());
  const Tensor before = tensor;
  for (std::size_t i = 0; i < std::max(axes.size(), before.shape.size()); ++i) {
    if (axes.size() != before.shape.size() || sorted[i] != static_cast<std::int64_t>(i)) {
      fail_damaged("{} is not an order of an array's axes", format_shape(axes));
    }
  }
  for (std::size_t i = 0; i < axes.size(); ++i) {
    tensor.shape[i] = before.shape[static_cast<std::size_t>(axes[i])];
    tensor.strides[i] = before.strides[static_cast<std::size_t>(axes[i])];
  }
}

// Protocol 5: (buffer, dtype, shape, order[, axes]).
Value from_buffer(Graph& graph, Value object) {
  const auto arguments =
      expect_sequence(graph, graph.part(object, Part::arguments), "an array's arguments", 4);
  const PickledDType type = read_dtype(graph, arguments[1]);
  if (!type.dtype) return kAbsent;
  const Value array = add_array(graph,
                                {*type.dtype, type.big_endian, graph.is_string(arguments[3], "F"),
                                 expect_shape(graph, arguments[2], "an array's shape")},
                                arguments[0]);
  if (arguments.size() > 4 && graph.is_string(arguments[3], "K")) {
    permute(graph.tensor(array).view, expect_shape(graph, arguments[4], "an array's axes"));
  }
  return array;
}

Value number_from(Graph& graph, const Tensor& scalar) {
  const std::string bytes = read_string(*scalar.storage, 0, item_size(scalar.dtype));
  const auto as = [&](DType wide) {
    std::string widened(8, '\0');
    cast_elements(scalar.dtype, bytes_of(bytes).data(), wide, writable_bytes(widened).data(), 1);
    return widened;
  };
  if (scalar.dtype == DType::boolean) return graph.add_bool(bytes[0] != 0);
  if (scalar.dtype == DType::uint64) return graph.add_unsigned(load<std::uint64_t>(bytes.data()));
  if (is_inexact(scalar.dtype)) return graph.add_real(load<double>(as(DType::float64).data()));
  return graph.add_integer(load<std::int64_t>(as(DType::int64).data()));
}

Value string_from(Graph& graph, const Source& utf32, bool big_endian) {
  const std::string bytes = read_string(utf32, 0, utf32.size());
  std::string text;
  for (std::size_t at = 0; at + 4 <= bytes.size(); at += 4) {
    const auto unit = load<std::uint32_t>(&bytes[at]);
    const char32_t code_point = big_endian ? __builtin_bswap32(unit) : unit;
    if (code_point > 0x10FFFF) fail_damaged("a NumPy string is not Unicode");
    append_utf8(text, code_point);
  }
  return graph.add_string(text);
}

Value from_scalar(Graph& graph, Value object) {
  const std::span<const Value> arguments = arguments_of(graph, object);
  if (arguments.size() != 2) return kAbsent;
  const PickledDType type = read_dtype(graph, arguments[0]);
  if (type.code.starts_with('U'))
    return string_from(graph, *payload_of(graph, arguments[1]), type.big_endian);
  if (!type.dtype) return kAbsent;
  const Value array = add_array(graph, {*type.dtype, type.big_endian, false, {}}, arguments[1]);
  if (family(*type.dtype) == Family::complex) return array;
  const Value number = number_from(graph, graph.tensor(array).view);
  if (!type.code.empty()) graph.mark_numpy_scalar(number, *type.dtype);
  return number;
}

}  // namespace

void lift_numpy_values(Graph& graph) {
  graph.for_each_node([&](Value value) {
    Value lifted = kAbsent;
    if (graph.is(value, Kind::symbol)) {
      respell(graph, value);
    } else if (is_call(graph, value, kMultiarray, "_reconstruct")) {
      lifted = from_reconstruct(graph, value);
    } else if (is_call(graph, value, kMultiarray, "scalar")) {
      lifted = from_scalar(graph, value);
    } else if (is_call(graph, value, "numpy.core.numeric", "_frombuffer")) {
      lifted = from_buffer(graph, value);
    }
    if (lifted != kAbsent) graph.replace(value, lifted);
  });
}

Value unwrap_object_array(const Graph& graph, Value value) {
  if (!is_call(graph, value, kMultiarray, "_reconstruct")) return value;
  const std::span<const Value> state = graph.items(graph.part(value, Part::state));
  const bool holds_one = state.size() == 5 && graph.items(state[1]).empty() &&
                         graph.is(state[4], Kind::list) && graph.items(state[4]).size() == 1;
  return holds_one ? graph.items(state[4])[0] : value;
}

}  // namespace ckpt

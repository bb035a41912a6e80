#include "codecs/numpy_objects.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"
#include "codecs/numpy_types.h"
#include "codecs/python_values.h"
#include "model/expect.h"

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
  // Such as NumPy 2's StringDType. An array of it stays an object, like any of strings.
  if (graph.is(value, Kind::object) && !is_call(graph, value, "numpy", "dtype")) return {};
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
    // The narrower ones take a byte each there, and are packed here.
    if (result.dtype && (family(*result.dtype) != Family::floating || bit_width(*result.dtype) < 8))
      result.dtype.reset();
  }
  return result;
}

Value add_array(Graph& graph, const ArrayHeader& header, Value data) {
  SourcePtr bytes = payload_of(graph, data, byte_size(header.dtype, header.shape));
  return graph.add_tensor(
      {.view = array_tensor(header, std::move(bytes)), .annotations = {&kBareArray}});
}

// Shape, dtype, Fortran order and data, which follow the version in an array's state.
constexpr std::size_t kArrayFields = 4;

Value from_fields(Graph& graph, std::span<const Value> fields) {
  const PickledDType type = read_dtype(graph, fields[1]);
  if (!type.dtype) return kAbsent;
  return add_array(graph,
                   {*type.dtype, type.big_endian, expect_flag(graph, fields[2], "an array's order"),
                    expect_shape(graph, fields[0], "an array's shape")},
                   fields[3]);
}

/// Finds an array's fields in the state of a subclass, which may have put its own around them.
class SubclassState {
 public:
  explicit SubclassState(Graph& graph) : graph_(graph) {}

  std::span<const Value> fields() const { return fields_; }

  /// A copy of the tuple with a marker in place of the fields; `kAbsent` if it has none.
  Value without_fields(Value tuple, int levels = 2) {
    if (!graph_.is(tuple, Kind::tuple)) return kAbsent;
    const std::span<const Value> items = graph_.items(tuple);
    for (std::size_t at = 0; at < items.size(); ++at) {
      const bool here = are_fields(items.subspan(at));
      if (here) fields_ = items.subspan(at, kArrayFields);
      const Value part = here         ? graph_.add_container(Kind::tuple, {}, Flavor::array_state)
                         : levels > 1 ? without_fields(items[at], levels - 1)
                                      : kAbsent;
      if (part == kAbsent) continue;
      const Value copy = graph_.add_container(Kind::tuple, items.first(at));
      graph_.append(copy, part);
      for (const Value item : items.subspan(at + (here ? kArrayFields : 1)))
        graph_.append(copy, item);
      return copy;
    }
    return kAbsent;
  }

 private:
  bool are_fields(std::span<const Value> items) const {
    return items.size() >= kArrayFields && graph_.is(items[0], Kind::tuple) &&
           is_call(graph_, items[1], "numpy", "dtype") &&
           (graph_.is(items[3], Kind::bytes) || graph_.is(items[3], Kind::string));
  }

  Graph& graph_;
  std::span<const Value> fields_;
};

// An array that is more than an `ndarray`. The call stays with it, to write it back as it was.
Value from_subclass(Graph& graph, Value object, Part holder) {
  SubclassState state(graph);
  const Value rest = state.without_fields(graph.part(object, holder));
  if (rest == kAbsent) return kAbsent;
  // A mask is in the order of the data, and only C order is written.
  if (is_masked_array_call(graph, object) &&
      expect_flag(graph, state.fields()[2], "an array's order"))
    return kAbsent;
  const Value array = from_fields(graph, state.fields());
  if (array == kAbsent) return kAbsent;
  const Value call = graph.add_copy(object);
  graph.set_part(call, holder, rest);
  graph.tensor(array).array_call = call;
  return array;
}

bool makes_plain_array(const Graph& graph, std::span<const Value> arguments) {
  return !arguments.empty() && graph.is_symbol(arguments[0], "numpy", "ndarray");
}

Value from_state(Graph& graph, Value state) {
  return from_fields(
      graph, expect_sequence(graph, state, "an array's state", kArrayFields).last(kArrayFields));
}

Value from_reconstruct(Graph& graph, Value object) {
  return makes_plain_array(graph, arguments_of(graph, object))
             ? from_state(graph, graph.part(object, Part::state))
             : from_subclass(graph, object, Part::state);
}

// Those of dill and JAX, which take (NumPy's function, its arguments, the state, attributes).
bool is_wrapping_call(const Graph& graph, Value value) {
  if (!graph.is(value, Kind::object)) return false;
  const std::span<const Value> arguments = arguments_of(graph, value);
  return arguments.size() >= 3 && graph.is_symbol(arguments[0], kMultiarray, "_reconstruct") &&
         graph.part(value, Part::state) == kAbsent;
}

Value from_wrapping_call(Graph& graph, Value object) {
  const std::span<const Value> arguments = arguments_of(graph, object);
  const Value function = graph.part(object, Part::callable);
  const bool plain = graph.is(function, Kind::symbol) &&
                     graph.symbol_name(function) == "_create_array" &&
                     makes_plain_array(graph, graph.items(arguments[1])) &&
                     (arguments.size() == 3 || graph.items(arguments[3]).empty());
  return plain ? from_state(graph, arguments[2]) : from_subclass(graph, object, Part::arguments);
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

}  // namespace

Value numpy_scalar(Graph& graph, Value callable, std::span<const Value> arguments) {
  if (arguments.size() != 2 || (!graph.is_symbol(callable, kMultiarray, "scalar") &&
                                !graph.is_symbol(callable, "numpy._core.multiarray", "scalar")))
    return kAbsent;
  const PickledDType type = read_dtype(graph, arguments[0]);
  if (type.code.starts_with('U'))
    return string_from(graph, *payload_of(graph, arguments[1]), type.big_endian);
  if (!type.dtype) return kAbsent;
  const ArrayHeader header{*type.dtype, type.big_endian, false, {}};
  if (family(*type.dtype) == Family::complex) return add_array(graph, header, arguments[1]);
  const Value number = add_scalar_number(
      graph, array_tensor(header, payload_of(graph, arguments[1], byte_size(*type.dtype, {}))));
  if (!type.code.empty()) graph.mark_numpy_scalar(number, *type.dtype);
  return number;
}

bool is_masked_array_call(const Graph& graph, Value call) {
  return is_call(graph, call, "numpy.ma.core", "_mareconstruct");
}

void lift_numpy_values(Graph& graph) {
  graph.for_each_node([&](Value value) {
    Value lifted = kAbsent;
    if (graph.is(value, Kind::symbol)) {
      respell(graph, value);
    } else if (is_call(graph, value, kMultiarray, "_reconstruct")) {
      lifted = from_reconstruct(graph, value);
    } else if (is_masked_array_call(graph, value)) {
      lifted = from_subclass(graph, value, Part::state);
    } else if (is_wrapping_call(graph, value)) {
      lifted = from_wrapping_call(graph, value);
    } else if (is_call(graph, value, "numpy.core.numeric", "_frombuffer")) {
      lifted = from_buffer(graph, value);
    } else if (graph.is(value, Kind::object)) {
      lifted = numpy_scalar(graph, graph.part(value, Part::callable), arguments_of(graph, value));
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

Value wrap_in_object_array(Graph& graph, Value value) {
  if (is_call(graph, value, kMultiarray, "_reconstruct")) return value;
  const auto tuple = [&](std::initializer_list<Value> items) {
    return graph.add_container(Kind::tuple, items);
  };
  const auto number = [&](std::int64_t each) { return graph.add_integer(each); };
  const Value none = graph.add_none();
  const Value no = graph.add_bool(false);
  const Value dtype = graph.add_object(Flavor::reduce, graph.add_symbol("numpy", "dtype"),
                                       tuple({graph.add_string("O8"), no, graph.add_bool(true)}));
  constexpr int kObjectFlags = 63;
  graph.set_part(dtype, Part::state,
                 tuple({number(3), graph.add_string("|"), none, none, none, number(-1), number(-1),
                        number(kObjectFlags)}));
  const Value array = graph.add_object(
      Flavor::reduce, graph.add_symbol(kMultiarray, "_reconstruct"),
      tuple({graph.add_symbol("numpy", "ndarray"), tuple({number(0)}), graph.add_bytes("b")}));
  graph.set_part(array, Part::state,
                 tuple({number(1), tuple({}), dtype, no,
                        graph.add_container(Kind::list, std::span(&value, 1))}));
  return array;
}

}  // namespace ckpt

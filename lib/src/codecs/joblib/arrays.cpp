#include "codecs/joblib/arrays.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "codecs/python_values.h"
#include "model/expect.h"

// Where the next opcode is depends on these values, and the check of safety relies on it. So this
// takes only what joblib and NumPy write.
namespace ckpt {
namespace {

constexpr std::string_view kAlignmentKey = "numpy_array_alignment_bytes";

void require_wrapper_keys(const Graph& graph, Value state) {
  constexpr std::string_view kKeys[] = {"subclass", "shape",      "order",
                                        "dtype",    "allow_mmap", kAlignmentKey};
  graph.for_each_entry(state, [&](Value key, Value) {
    if (std::ranges::none_of(kKeys, [&](auto known) { return graph.is_string(key, known); }))
      fail_unsupported("a joblib array has an attribute that ckpt does not know");
  });
}

// Unset if the elements hold Python objects.
std::optional<std::int64_t> raw_element_size(const Graph& graph, Value dtype) {
  if (is_call(graph, dtype, "numpy._core._internal", "_convert_to_stringdtype_kwargs"))
    return std::nullopt;
  if (!is_call(graph, dtype, "numpy", "dtype") || arguments_of(graph, dtype).size() != 3)
    fail_damaged("an array's dtype is not a NumPy dtype");
  const auto state = expect_sequence(graph, graph.part(dtype, Part::state), "a dtype's state", 8);
  const std::int64_t recorded = expect_integer(graph, state[5], "a dtype's size");
  const bool holds_objects = (expect_integer(graph, state[7], "a dtype's flags") & 1) != 0;
  const Value type = arguments_of(graph, dtype)[0];
  // Such as those of ml_dtypes.
  if (graph.is(type, Kind::symbol) && !holds_objects && recorded > 0) return recorded;

  const std::string_view code = expect_string(graph, type, "a dtype's code");
  const char kind = code.empty() ? '?' : code[0];
  const auto is_kind = [&](std::string_view kinds) { return kinds.find(kind) != kinds.npos; };
  const std::int64_t count =
      is_kind("biufcmMOSUV") ? parse_integer(code.substr(1)).value_or(-1) : -1;
  const bool is_sized = count >= 0 && count <= INT32_MAX;
  const std::int64_t size = is_sized && kind == 'U' ? 4 * count : count;
  const std::int64_t version = expect_integer(graph, state[0], "a dtype's version");
  if (!is_sized || version < 3 || !graph.is(state[2], Kind::none) ||
      recorded != (is_kind("SUV") ? size : -1) || (kind != 'V' && holds_objects != (kind == 'O')))
    fail_damaged("the dtype {} of a joblib array does not go with its state", quote(code));
  return holds_objects ? std::nullopt : std::optional(size);
}

}  // namespace

bool is_joblib_module(std::string_view module) {
  return module == "joblib.numpy_pickle" || module == "sklearn.externals.joblib.numpy_pickle";
}

bool is_joblib_wrapper_class(std::string_view module, std::string_view name) {
  return name == "NumpyArrayWrapper" && is_joblib_module(module);
}

bool is_joblib_wrapper(const Graph& graph, Value object) {
  Value type = graph.part(object, Part::callable);
  // As protocols 0 and 1 make an instance.
  if (graph.is_symbol(type, "copyreg", "_reconstructor") && !arguments_of(graph, object).empty())
    type = arguments_of(graph, object)[0];
  return graph.is(type, Kind::symbol) &&
         is_joblib_wrapper_class(graph.symbol_module(type), graph.symbol_name(type));
}

Value read_joblib_array(Graph& graph, Value wrapper, Cursor& in) {
  const Value state = expect_dict(graph, graph.part(wrapper, Part::state), "a joblib array");
  require_wrapper_keys(graph, state);
  const Value dtype = graph.find(state, "dtype");
  const std::optional<std::int64_t> element_size = raw_element_size(graph, dtype);
  if (!element_size) return kAbsent;

  const Value shape = graph.find(state, "shape");
  const std::uint64_t count = element_count(expect_shape(graph, shape, "an array's shape"));
  const Value alignment = graph.find(state, kAlignmentKey);
  if (alignment != kAbsent && !graph.is(alignment, Kind::none)) {
    expect_integer(graph, alignment, "an array's alignment");
    in.take(in.number<std::uint8_t>());
  }
  const Value data =
      graph.add_lazy(Kind::bytes, Flavor::lazy,
                     in.skip(element_count({static_cast<std::int64_t>(count), *element_size})));

  Value type = graph.find(state, "subclass");
  if (!graph.is(type, Kind::symbol)) fail_damaged("a joblib array has no class");
  // One that was mapped from a file loads as a plain array.
  if (graph.symbol_name(type) == "memmap") type = graph.add_symbol("numpy", "ndarray");
  const bool is_fortran =
      expect_string(graph, graph.find(state, "order"), "an array's order") == "F";
  const auto tuple = [&](std::initializer_list<Value> items) {
    return graph.add_container(Kind::tuple, items);
  };
  const Value array =
      graph.add_object(Flavor::reduce, graph.add_symbol("numpy.core.multiarray", "_reconstruct"),
                       tuple({type, tuple({graph.add_integer(0)}), graph.add_bytes("b")}));
  graph.set_part(array, Part::state,
                 tuple({graph.add_integer(1), shape, dtype, graph.add_bool(is_fortran), data}));
  return array;
}

}  // namespace ckpt

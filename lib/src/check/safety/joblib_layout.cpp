#include "check/safety/joblib_layout.h"

#include "base/limits.h"
#include "codecs/archives/compression.h"
#include "codecs/python_values.h"

namespace ckpt {
namespace {

// NumPy then makes a new dtype, and does not hand out one that exists.
bool makes_new_dtype(const Graph& graph, Value call) {
  const std::span<const Value> arguments = arguments_of(graph, call);
  return graph.flavor(call) == Flavor::reduce && arguments.size() == 3 &&
         (graph.is(arguments[0], Kind::string) || graph.is(arguments[0], Kind::symbol)) &&
         graph.is(arguments[2], Kind::boolean) && graph.integer(arguments[2]) != 0;
}

// A call that returns one of its arguments gives a second way to change a dtype or a shape, which
// the reader does not see.
bool may_make_an_alias(const Graph& graph, Value value) {
  if (graph.is(value, Kind::symbol)) {
    const std::string_view name = graph.symbol_name(value);
    return name == "eval" || name.starts_with("_rebuild_from_type");
  }
  const std::span<const Value> items = graph.items(value);
  const bool is_dtype = is_call(graph, value, "numpy", "dtype");
  if (is_dtype && !makes_new_dtype(graph, value)) return true;
  return std::ranges::any_of(items.subspan(is_dtype ? 1 : 0),
                             [&](Value item) { return graph.is_symbol(item, "numpy", "dtype"); });
}

}  // namespace

std::vector<JoblibArray> joblib_layout(const SourcePtr& source, std::uint64_t offset) {
  Graph graph;
  graph.limit_growth(limits::most_grown_from(size_in_file(*source)));
  Pickle pickle = read_pickle(graph, source, offset);
  graph.for_each_node([&](Value value) {
    if (may_make_an_alias(graph, value))
      fail_unsupported("it could change the description of a joblib array after making it");
  });
  return std::move(pickle.joblib_arrays);
}

}  // namespace ckpt

#include "formats/common/pickled.h"

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"
#include "codecs/archives/compression.h"
#include "codecs/numpy_objects.h"
#include "codecs/numpy_types.h"
#include "codecs/pickle_reader.h"
#include "codecs/python_values.h"
#include "formats/common/foreign_classes.h"

namespace ckpt {

namespace {

// The reader lets the result of a call be called. Only now is it known if that is a plain value.
void require_callables(const Graph& graph, Value root) {
  graph.for_each_reachable(root, [&](Value value) {
    if (!graph.is(value, Kind::object) || graph.flavor(value) == Flavor::persistent) return;
    const Value callable = graph.part(value, Part::callable);
    if (!graph.is(callable, Kind::symbol) && !graph.is(callable, Kind::object))
      fail_damaged("bad pickle: something that is no class or function is called");
  });
}

// The ninth part of a dtype's state, which no tensor has a place for.
bool has_dtype_metadata(const Graph& graph) {
  bool found = false;
  graph.for_each_node([&](Value value) {
    if (found || !is_call(graph, value, "numpy", "dtype") || arguments_of(graph, value).empty())
      return;
    const std::span<const Value> state = graph.items(graph.part(value, Part::state));
    found = state.size() > 8 && graph.is(state[8], Kind::dict) && !graph.items(state[8]).empty() &&
            dtype_of_numpy_code(graph.text(arguments_of(graph, value)[0]));
  });
  return found;
}

Value small_value_of(Graph& graph, Value callable, std::span<const Value> arguments) {
  const Value bytes = encoded_bytes(graph, callable, arguments);
  return bytes != kAbsent ? bytes : numpy_scalar(graph, callable, arguments);
}

}  // namespace

std::uint64_t read_pickle_into(Contents& contents, const SourcePtr& source, std::uint64_t offset) {
  contents.graph.limit_growth(limits::most_grown_from(size_in_file(*source)));
  const Pickle pickle = read_pickle(contents.graph, source, offset, small_value_of);
  contents.root = pickle.root;
  contents.properties.emplace_back(
      "protocol", pickle.protocol > 0 ? std::to_string(pickle.protocol) : "0 or 1");
  if (!pickle.joblib_arrays.empty()) contents.properties.emplace_back("container", "joblib");
  if (pickle.discarded_calls > 0) {
    contents.warn("discarded-call", "",
                  "the pickle makes calls whose results it throws away; a rewrite leaves them out");
  }
  lift_python_values(contents.graph);
  if (has_dtype_metadata(contents.graph))
    contents.warn("dtype-metadata", "",
                  "the metadata of a NumPy dtype is not compared, and a rewrite leaves it out");
  lift_numpy_values(contents.graph);
  load_lazy_values(contents.graph, contents.root, LazyValues::text);
  return pickle.end;
}

Contents read_pickle_file(const SourcePtr& file) {
  Contents contents;
  warn_of_trailing_bytes(contents, read_pickle_into(contents, file), file->size());
  return contents;
}

bool mentions_package(const Graph& graph, std::string_view package) {
  bool found = false;
  graph.for_each_node([&](Value value) {
    if (!graph.is(value, Kind::symbol)) return;
    const std::string_view module = graph.symbol_module(value);
    found = found || module.substr(0, module.find('.')) == package;
  });
  return found;
}

void finish_pickled(Contents& contents, Framework framework) {
  load_lazy_values(contents.graph, contents.root, LazyValues::all);
  contents.graph.limit_growth(UINT64_MAX);
  require_callables(contents.graph, contents.root);
  list_foreign_classes(contents, framework);
  contents.graph.set_origin(framework);
  contents.framework = framework;
}

void warn_of_trailing_bytes(Contents& contents, std::uint64_t end, std::uint64_t file_size) {
  if (end >= file_size) return;
  contents.warn("trailing-data", "",
                fmt::format("the checkpoint ends at byte {}; the {} after it are not read", end,
                            format_size(file_size - end)));
}

void warn_of_unread_bytes(Contents& contents, const ZipArchive& zip) {
  if (zip.unread_bytes() == 0) return;
  contents.warn("trailing-data", "",
                fmt::format("{} of the zip file belong to none of its records, and are not read",
                            format_size(zip.unread_bytes())));
}

}  // namespace ckpt

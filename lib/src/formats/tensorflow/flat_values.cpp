#include "formats/tensorflow/flat_values.h"

#include <span>

#include "base/error.h"
#include "base/text.h"
#include "model/tensor.h"

namespace ckpt {
namespace {

Value add_lists(Graph& graph, std::span<const std::int64_t> axes,
                const std::function<std::string()>& next) {
  if (axes.empty()) return graph.add_owned(Kind::bytes, next());
  const Value list = graph.add_container(Kind::list);
  for (std::int64_t i = 0; i < axes[0]; ++i)
    graph.append(list, add_lists(graph, axes.subspan(1), next));
  return list;
}

}  // namespace

FlatValues::FlatValues(Contents& contents) : contents_(contents) {
  contents.root = contents.graph.add_dict();
}

void FlatValues::add(std::string_view name, Value value) {
  const Value key = contents_.graph.add_text(name);
  if (!names_.insert(contents_.graph.text(key)).second)
    fail_unsupported("two names collide: another value is named {} too", quote(name));
  contents_.graph.insert(contents_.root, key, value);
}

Value add_string_array(Graph& graph, const Shape& shape, const std::function<std::string()>& next) {
  // Nothing in the file would bound the number of empty lists.
  return element_count(shape) == 0 ? graph.add_container(Kind::list)
                                   : add_lists(graph, shape, next);
}

}  // namespace ckpt

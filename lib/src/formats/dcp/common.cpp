#include "formats/dcp/common.h"

#include <algorithm>

#include "base/text.h"
#include "codecs/python_values.h"
#include "formats/common/foreign_classes.h"
#include "formats/common/pickled.h"

namespace ckpt {

const Folder& dcp_folder(const Input& input) {
  return input.is_file() ? input.neighbours() : input.folder();
}

Value field_of(const Graph& graph, Value object, std::string_view name) {
  if (!graph.is(object, Kind::object)) return kAbsent;
  const Value value = graph.find(graph.part(object, Part::state), name);
  return graph.is(value, Kind::none) ? kAbsent : value;
}

Contents read_dcp_metadata(const Folder& folder, const std::string& name,
                           std::initializer_list<std::string_view> own_packages,
                           Contents& contents) {
  Contents metadata =
      in_file(folder.path_of(name), [&] { return read_pickle_file(folder.open(name)); });
  metadata.graph.for_each_node([&](Value value) {
    if (is_call(metadata.graph, value, "torch", "Size")) lift_size(metadata.graph, value);
  });
  list_foreign_classes(metadata, Framework::torch);
  std::erase_if(metadata.foreign_classes, [&](const std::string& type) {
    return std::any_of(own_packages.begin(), own_packages.end(),
                       [&](std::string_view package) { return type.starts_with(package); });
  });
  contents.merge_warnings(metadata);
  return metadata;
}

std::string_view dcp_name_problem(std::string_view name) {
  return is_utf8(name, Surrogates::allow) ? "" : "it is not UTF-8";
}

}  // namespace ckpt

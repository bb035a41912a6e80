#include "formats/numpy/plain_pickle.h"

#include "codecs/pickle_writer.h"
#include "formats/common/pickled.h"
#include "formats/common/rank_pieces.h"
#include "formats/torch/containers.h"
#include "formats/torch/formats.h"
#include "formats/torch/writing.h"

namespace ckpt {

void finish_plain_pickle(Contents& contents) {
  const Graph& graph = contents.graph;
  bool torch_tensors = false;
  graph.for_each_node([&](Value value) {
    torch_tensors =
        torch_tensors ||
        (graph.is(value, Kind::symbol) && graph.symbol_module(value) == "torch._utils") ||
        graph.is_symbol(value, "torch.storage", "_load_from_bytes");
  });
  if (torch_tensors) lift_embedded_torch_values(contents);
  finish_pickled(contents, torch_tensors ? Framework::torch : Framework::numpy);
  if (torch_tensors) warn_of_rank_pieces(contents);
}

Format holding_pickled_values(Format format, const Contents& contents) {
  Abilities& abilities = format.abilities;
  abilities.structure = Structure::python_objects;
  abilities.needs_distinct_names = false;
  format.wider_variant = nullptr;
  if (contents.framework == Framework::torch) {
    const Abilities torch = torch_format().abilities;
    format.framework = Framework::torch;
    abilities.dtypes = torch.dtypes;
    abilities.layouts.insert(abilities.layouts.end(), torch.layouts.begin(), torch.layouts.end());
    format.keeps = torch_format().keeps;
    return format;
  }
  // Only a file that needs that package already is given its types.
  for (const std::string& name : contents.foreign_classes) {
    constexpr std::string_view kPackage = "ml_dtypes.";
    const auto dtype =
        name.starts_with(kPackage) ? dtype_named(name.substr(kPackage.size())) : std::nullopt;
    if (dtype && bit_width(*dtype) >= 8) abilities.dtypes.push_back(*dtype);
  }
  return format;
}

PlannedBytes write_plain_pickle(const Graph& graph, Value root, Framework framework,
                                const WriteRequest& request) {
  if (framework == Framework::torch) return pickle_with_torch_tensors(graph, root, request);
  return PickleWriter(graph, root, Framework::numpy, request.protocol(), request.runtime).dump();
}

}  // namespace ckpt

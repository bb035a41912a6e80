#include "codecs/numpy_types.h"
#include "codecs/pickle_writer.h"
#include "formats/numpy/formats.h"
#include "formats/pickled.h"
#include "formats/torch/containers.h"
#include "model/error.h"
#include "model/names.h"
#include "model/text.h"

namespace ckpt {
namespace {

Evidence probe(Input& input) {
  return input.pickle() != nullptr ? Evidence::container : Evidence::none;
}

void flag_ambiguous_arrays(Contents& contents) {
  std::vector<std::string> names;
  for (const Named& each : named_tensors(contents.graph, contents.root)) {
    TensorNode& tensor = contents.graph.tensor(each.value);
    if (tensor.view.dtype != DType::uint16) continue;
    tensor.maybe_bfloat16 = true;
    names.push_back(each.name);
  }
  if (names.empty()) return;
  contents.warn("ambiguous-dtype", names[0],
                fmt::format("{}: a u2 array is uint16 to NumPy but bfloat16 to Paddle; say which "
                            "with --from pickle or --from paddle",
                            quote_some(names)));
}

Contents read(Input& input) {
  Contents contents = input.take_pickle();
  bool torch_tensors = false;
  contents.graph.for_each_node([&](Value value) {
    torch_tensors = torch_tensors || (contents.graph.is(value, Kind::symbol) &&
                                      contents.graph.symbol_module(value) == "torch._utils");
  });
  if (torch_tensors) lift_embedded_torch_values(contents);
  finish_pickled(contents, torch_tensors ? Framework::torch : Framework::numpy);
  const bool told =
      !input.options().format.empty() || input.has_suffix(".pkl") || input.has_suffix(".pickle");
  if (!told && !torch_tensors) flag_ambiguous_arrays(contents);
  return contents;
}

OutputPlan write(const Contents& contents, const WriteRequest& request) {
  return single_file(request, PickleWriter(contents.graph, contents.root, Framework::numpy,
                                           request.protocol(), request.runtime)
                                  .dump());
}

}  // namespace

Format pickle_format() {
  return {.name = "pickle",
          .description = "a plain pickle with NumPy arrays",
          .suffixes = {".pkl"},
          .framework = Framework::numpy,
          .abilities = {.structure = Structure::python_objects,
                        .dtypes = numpy_dtypes(),
                        .shares_ties = true,
                        .needs_distinct_names = false},
          .protocols = {2, 3, 4},
          .probe = probe,
          .read = read,
          .write = write};
}

}  // namespace ckpt

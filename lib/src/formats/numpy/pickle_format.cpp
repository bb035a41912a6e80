#include "base/error.h"
#include "base/text.h"
#include "codecs/numpy_types.h"
#include "formats/common/annotations.h"
#include "formats/numpy/formats.h"
#include "formats/numpy/plain_pickle.h"
#include "model/names.h"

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
    tensor.annotations.set(kMaybeBfloat16);
    names.push_back(each.name);
  }
  if (names.empty()) return;
  contents.warn(
      "ambiguous-dtype", names[0],
      say("{}: a u2 array is uint16 to NumPy but bfloat16 to Paddle", quote_some(names),
          Remedy{"say which with", {{Option::from, "pickle"}, {Option::from, "paddle"}}, ""}));
}

Contents read(Input& input) {
  Contents contents = input.take_pickle();
  finish_plain_pickle(contents);
  const bool told = !input.options().format.empty() || input.has_suffix(".pkl") ||
                    input.has_suffix(".pickle") || input.has_suffix(".joblib") ||
                    find_pair(contents.properties, "container") != nullptr;
  if (!told && contents.framework != Framework::torch) flag_ambiguous_arrays(contents);
  return contents;
}

OutputPlan write(const Contents& contents, const WriteRequest& request) {
  if (contents.came_from("pickle") && contents.framework == Framework::torch) {
    request.warnings.push_back(make_warning("arrays-for-tensors", "",
                                            say("torch's tensors are written as NumPy arrays",
                                                with({{Option::to, "torch"}}, "keeps them"))));
  }
  return single_file(request,
                     write_plain_pickle(contents.graph, contents.root, Framework::numpy, request));
}

OutputPlan write_as_read(const Contents& contents, const WriteRequest& request) {
  return single_file(
      request, write_plain_pickle(contents.graph, contents.root, contents.framework, request));
}

std::optional<Format> as_read(const Contents& contents) {
  if (!contents.came_from("pickle")) return std::nullopt;
  Format format = holding_pickled_values(pickle_format(), contents);
  format.write = write_as_read;
  return format;
}

}  // namespace

Format pickle_format() {
  return {.name = "pickle",
          .description = "a plain pickle with NumPy arrays",
          .suffixes = {".pkl", ".joblib"},
          .other_suffixes = {".pickle"},
          .framework = Framework::numpy,
          .abilities = {.structure = Structure::python_objects,
                        .dtypes = numpy_dtypes(),
                        .shares_ties = true,
                        .needs_distinct_names = false},
          .protocols = {2, 3, 4},
          .options = {Option::protocol},
          .probe = probe,
          .read = read,
          .wider_variant = as_read,
          .write = write};
}

}  // namespace ckpt

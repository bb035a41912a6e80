#include "transform/quantized/selection.h"

#include <unordered_set>

#include "base/text.h"
#include "transform/quantized/weights.h"

namespace ckpt::quantized {
namespace {

void warn_of_unscaled(Contents& contents, const std::vector<std::string>& names) {
  if (names.empty()) return;
  contents.warn(
      "cast-quantized", names[0],
      say("{} does not apply the scales of quantized weights: {}", Option::cast, quote_some(names),
          use({{Option::dequantize, "DTYPE"}}, "for their real values")));
}

}  // namespace

Leaders leaders_in(const Graph& graph, Value root) {
  const std::vector<Named> tensors = named_tensors(graph, root);
  Leaders leaders;
  for (const Weight& weight : find_weights(graph, tensors)) {
    const Leader leader{tensors[weight.values()].name, weight.name};
    for (const std::size_t position : weight.members()) leaders[tensors[position].name] = leader;
    for (const std::size_t position : weight.strangers)
      leaders[tensors[position].name].is_doubtful = true;
  }
  // A bias there gets another name too.
  for (const Named& tensor : tensors) {
    if (const std::optional<std::string> plain = name_outside_packed_params(tensor.name))
      leaders[tensor.name] = {tensor.name, *plain};
  }
  return leaders;
}

void warn_of_cast(Contents& contents, const std::vector<Named>& tensors,
                  const std::vector<bool>& is_aimed_at) {
  std::vector<std::string> names;
  for (const Weight& weight : find_weights(contents.graph, tensors)) {
    if (is_aimed_at[weight.values()]) names.push_back(tensors[weight.values()].name);
  }
  warn_of_unscaled(contents, names);
  names.clear();
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (is_aimed_at[i] && contents.graph.tensor(tensors[i].value).layout == Layout::blocks)
      names.push_back(tensors[i].name);
  }
  if (names.empty()) return;
  contents.warn("cast-quantized", names[0],
                say("{} leaves quantized blocks as they are: {}", Option::cast, quote_some(names),
                    use({{Option::dequantize, "DTYPE"}}, "for their values")));
}

void warn_of_scales_left_out(Contents& contents, Value selected) {
  const std::vector<Named> tensors = named_tensors(contents.graph, contents.root);
  const std::vector<Weight> weights = find_weights(contents.graph, tensors);
  if (weights.empty()) return;
  std::unordered_set<std::string> kept;
  for (Named& tensor : named_tensors(contents.graph, selected)) kept.insert(std::move(tensor.name));
  std::vector<std::string> names;
  for (const Weight& weight : weights) {
    const auto scales = weight.parts.find(Role::scales);
    if (scales != weight.parts.end() && !kept.contains(tensors[scales->second].name) &&
        kept.contains(tensors[weight.values()].name))
      names.push_back(tensors[weight.values()].name);
  }
  warn_of_unscaled(contents, names);
}

}  // namespace ckpt::quantized

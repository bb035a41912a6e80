#include "distributed/placement.h"

#include "base/error.h"
#include "base/text.h"
#include "formats/common/splitting.h"
#include "model/dtype.h"
#include "model/glob.h"
#include "model/value_text.h"
#include "sources/arithmetic/summed.h"
#include "sources/views.h"
#include "transform/steps.h"

namespace ckpt {

std::vector<Spread> spreads_of(const Contents& contents, const std::vector<Named>& tensors,
                               const Placement& placement, std::vector<Warning>& warnings) {
  const Graph& graph = contents.graph;
  const std::size_t splits = placement.split.size();
  std::vector<std::string> globs;
  globs.reserve(splits + placement.partial.size());
  for (const Split& split : placement.split) {
    require_valid_sections(split);
    globs.push_back(split.glob);
  }
  globs.insert(globs.end(), placement.partial.begin(), placement.partial.end());
  std::vector<const Split*> rules(tensors.size());
  std::vector<Spread> spreads(tensors.size());
  std::vector<bool> used(globs.size());
  for_each_match(graph, contents.root, globs, [&](std::size_t i, std::size_t glob) {
    used[glob] = true;
    if (glob < splits) {
      rules[i] = &placement.split[glob];
    } else {
      spreads[i].way = Spread::Way::partial;
    }
  });
  for (std::size_t glob = 0; glob < globs.size(); ++glob) {
    if (used[glob]) continue;
    report_unmatched(contents, {glob < splits ? Option::split : Option::partial, globs[glob]},
                     "no tensor", placement.allow_unmatched, warnings);
  }

  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const bool partial = spreads[i].way == Spread::Way::partial;
    if (rules[i] == nullptr && !partial) continue;
    const std::string name = quote(tensors[i].name);
    const TensorNode& node = graph.tensor(tensors[i].value);
    if (rules[i] != nullptr && partial)
      fail_usage("both {} and {} match {}", Option::split, Option::partial, name);
    if (!partial) {
      spreads[i] = {Spread::Way::split, axis_to_split(*rules[i], graph, tensors[i]),
                    rules[i]->sections.empty() ? Shape{1} : rules[i]->sections};
    } else if (node.layout != Layout::dense || bit_width(node.view.dtype) < 8 ||
               !can_sum(node.view.dtype)) {
      const TensorFacts facts = facts_of(graph, tensors[i].value);
      fail_unsupported("{} cannot be summed: it is a {} {} tensor", name, facts.layout,
                       printable(facts.dtype));
    }
  }
  return spreads;
}

std::vector<Tensor> sections_of(const Tensor& tensor, const Spread& spread) {
  return slices_along(tensor, spread.axis,
                      section_lengths(tensor.shape, spread.axis, spread.sections));
}

}  // namespace ckpt

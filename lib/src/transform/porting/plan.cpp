#include "transform/porting/plan.h"

#include "base/error.h"

namespace ckpt {
namespace {

// For each tensor, whether it is an entry of a dict, and not an item or an object's attribute.
std::vector<bool> find_dict_entries(const Graph& graph, Value root) {
  std::vector<bool> is_entry;
  std::vector<Value> around;
  const auto enter = [&](const std::string& /*name*/, Value container) {
    if (graph.is(container, Kind::object) &&
        is_module_state(graph, graph.part(container, Part::state)))
      fail_usage("a preset ports state dicts, not pickled modules",
                 Remedy{"add", {Option::state_dict}, ""});
    around.push_back(container);
    return true;
  };
  enter("", root);
  walk(graph, root,
       {.leaf =
            [&](const std::string&, Value value) {
              if (graph.is(value, Kind::tensor))
                is_entry.push_back(graph.is(around.back(), Kind::dict));
            },
        .enter = enter,
        .leave = [&] { around.pop_back(); }});
  return is_entry;
}

}  // namespace

PortPlan::PortPlan(Transformation& transformation)
    : job(transformation),
      to_paddle(job.options.preset == Preset::torch_to_paddle),
      own(job.contents),
      reference(job.options.like),
      fits_reference_(has_reference() && reference.empty()) {
  const Graph& graph = job.contents.graph;
  const std::vector<Named> tensors = named_tensors(graph, job.contents.root);
  const std::vector<bool> is_entry = find_dict_entries(graph, job.contents.root);
  const std::vector<std::optional<bool>> chosen = chosen_orientations(job, tensors);
  fates.resize(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    Fate& fate = fates[i];
    fate.name = fate.target = tensors[i].name;
    fate.node = &graph.tensor(tensors[i].value);
    fate.is_entry = is_entry[i];
    fate.chosen = chosen[i];
    if (fate.is_entry) entries_.emplace(fate.name, &fate);
    const std::string layer = fate.layer();
    fits_reference_ |= layer.empty() ? reference.has(fate.name) : reference.has_layer(layer);
  }
}

Fate* PortPlan::find(const std::string& name) {
  const auto found = entries_.find(name);
  return found == entries_.end() ? nullptr : found->second;
}

}  // namespace ckpt

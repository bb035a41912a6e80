// Names that are one variable in the reference's model. Its loader gives that variable whichever
// of them it meets last, and says nothing.
#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "sources/basic.h"
#include "transform/porting/plan.h"

namespace ckpt {
namespace {

bool has_elements(const TensorNode& tensor) {
  return tensor.layout == Layout::dense && tensor.view.storage && !tensor.outsized &&
         element_count(tensor.view.shape) > 0;
}

// Torch's files share the data. Paddle's repeat it, under one internal name.
std::vector<std::vector<std::string>> groups_of_tied_names(const TensorsByName& reference) {
  std::map<std::string, std::vector<std::string>> by_variable;
  for (const auto& [name, tensor] : reference) {
    if (!has_elements(*tensor)) continue;
    std::vector<std::string>& group =
        by_variable[tensor->internal_name.empty() ? view_key(tensor->view) : tensor->internal_name];
    if (group.empty() || have_same_data(reference.find(group[0])->view, tensor->view))
      group.push_back(name);
  }
  std::vector<std::vector<std::string>> groups;
  for (auto& [variable, names] : by_variable) {
    if (names.size() > 1) groups.push_back(std::move(names));
  }
  // The keys hold addresses, which differ from run to run.
  std::sort(groups.begin(), groups.end());
  return groups;
}

}  // namespace

void add_by_name(Contents& contents, const std::string& name, const Tensor& tensor) {
  Graph& graph = contents.graph;
  Value dict = contents.root;
  if (!graph.is(dict, Kind::dict)) return;
  std::string_view key = name;
  for (std::size_t dot = key.find('.'); dot != std::string_view::npos;) {
    const Value below = graph.find(dict, key.substr(0, dot));
    if (graph.is(below, Kind::dict)) {
      dict = below;
      key.remove_prefix(dot + 1);
      dot = key.find('.');
    } else {
      dot = key.find('.', dot + 1);
    }
  }
  if (graph.find(dict, key) == kAbsent) graph.insert(dict, key, graph.add_tensor({.view = tensor}));
}

void follow_reference_ties(Transformation& job) {
  const TensorsByName reference(job.options.like);
  const TensorsByName own(job.contents);
  std::vector<std::pair<std::string, Tensor>> missing;
  for (const std::vector<std::string>& names : groups_of_tied_names(reference)) {
    const auto fits = [&](const std::string& name) {
      const TensorNode* tensor = own.find(name);
      return tensor != nullptr && has_elements(*tensor) &&
             tensor->view.shape == reference.shape_of(name);
    };
    const auto first = std::find_if(names.begin(), names.end(), fits);
    if (first == names.end()) continue;
    const Tensor& tensor = own.find(*first)->view;
    for (const std::string& name : names) {
      if (!own.has(name)) {
        job.decisions.push_back({name, "add", "the reference ties it to " + *first});
        missing.emplace_back(name, tensor);
      } else if (fits(name) && !have_same_data(tensor, own.find(name)->view)) {
        job.contents.warn("names-disagree", name,
                          fmt::format("{} and {} are one variable in the reference, but differ "
                                      "here; a model that ties them keeps only one",
                                      quote(*first), quote(name)));
      }
    }
  }
  for (const auto& [name, tensor] : missing) add_by_name(job.contents, name, tensor);
}

}  // namespace ckpt

// The result must look like a reference, and takes over its order and Paddle names.
#include <algorithm>
#include <map>
#include <unordered_map>

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"
#include "checkpoint/descriptions.h"
#include "checkpoint/findings.h"
#include "formats/common/annotations.h"
#include "formats/common/losses.h"
#include "formats/paddle/names.h"
#include "model/flatten.h"
#include "transform/edit.h"
#include "transform/porting/layers.h"
#include "transform/steps.h"

namespace ckpt {
namespace {

using Positions = std::unordered_map<std::string, std::size_t>;

// A comparison's hints change the expected side. Here it is the other one that options change.
void turn_hints_round(std::vector<Finding>& findings) {
  for (Finding& finding : findings) {
    if (finding.kind == "missing" || finding.kind == "unexpected")
      finding.kind = finding.kind == "missing" ? "unexpected" : "missing";
  }
  hint_at_prefixes(findings);
}

void require_same_tensors(const Contents& reference, const Contents& contents) {
  std::vector<Finding> findings =
      compare_descriptions(describe_tensors(reference), describe_tensors(contents));
  if (findings.empty()) return;
  turn_hints_round(findings);
  constexpr std::size_t kMostShown = 20;
  Message message = say("the result is not like {}:", quote(reference.path));
  for (const Finding& finding : std::span(findings).first(std::min(findings.size(), kMostShown))) {
    message.add_item(say("{}: {}", quote(finding.name), finding.message));
    if (!finding.hint.empty()) message += say("; {}", Message(finding.hint, finding.hint_wording));
  }
  if (findings.size() > kMostShown)
    message.add_item(say("and {} more", findings.size() - kMostShown));
  if (const auto suggestion = root_suggestion(contents); suggestion && !root_suggestion(reference))
    message.add_line(say("Note that {}", *suggestion));
  fail_usage("{}", message);
}

// Orders each dict by the first tensor below each of its entries. Returns that of the whole.
std::size_t reorder(Graph& graph, Value value, const std::string& name, const Positions& positions,
                    int& depth) {
  const auto position = positions.find(name);
  if (graph.is(value, Kind::tensor) && position != positions.end()) return position->second;
  if (!graph.is(value, Kind::dict)) return positions.size();
  const DepthGuard guard(depth);
  std::vector<std::pair<std::size_t, std::size_t>> order;
  const std::span<const Value> items = graph.items(value);
  bool positional_names = false;
  for (std::size_t slot = 0; slot < items.size(); slot += 2) {
    const std::string label = key_label(graph, items[slot], slot / 2);
    positional_names |= label.starts_with('#');
    order.emplace_back(
        reorder(graph, items[slot + 1], depth == 1 ? label : fmt::format("{}.{}", name, label),
                positions, depth),
        slot);
  }
  std::sort(order.begin(), order.end());
  std::vector<Value> sorted;
  for (const auto& entry : order)
    sorted.insert(sorted.end(), {items[entry.second], items[entry.second + 1]});
  if (!positional_names) graph.set_items(value, sorted);
  return order.empty() ? positions.size() : order[0].first;
}

}  // namespace

// Paddle's tensors have two names, and the source may be keyed by the one that the reference is
// not.
void take_reference_names(Transformation& job) {
  const Contents& reference = contents_of(*job.options.like);
  const TensorsByName wanted(reference);
  const TensorsByName own(job.contents);
  std::multimap<std::string, std::string> structured;
  for (const Named& tensor : named_tensors(reference.graph, reference.root)) {
    const std::string& internal = reference.graph.tensor(tensor.value).internal_name;
    if (!internal.empty() && !wanted.has(internal) && own.has(internal) && !own.has(tensor.name))
      structured.emplace(internal, tensor.name);
  }
  Graph& graph = job.contents.graph;
  const auto needs_internal = [&](const Named& tensor) {
    const std::string& internal = graph.tensor(tensor.value).internal_name;
    return !internal.empty() && !wanted.has(tensor.name) && wanted.has(internal);
  };
  const std::vector<Named> tensors = named_tensors(graph, job.contents.root);
  if (structured.empty()) {
    if (std::none_of(tensors.begin(), tensors.end(), needs_internal)) return;
    for (const Named& tensor : tensors) {
      const std::string& internal = graph.tensor(tensor.value).internal_name;
      if (!internal.empty()) job.decisions.push_back({tensor.name, "rename", "to " + internal});
    }
    return use_paddle_names(job.contents, PaddleNames::internal);
  }
  std::vector<Named> entries;
  for (const Named& entry : named_leaves(graph, job.contents.root)) {
    const auto [first, last] = structured.equal_range(entry.name);
    if (first == last || !graph.is(entry.value, Kind::tensor)) {
      entries.push_back(entry);
      continue;
    }
    // A recurrent or tied weight has several.
    for (auto name = first; name != last; ++name) {
      TensorNode& tensor = graph.tensor(
          entries.emplace_back(Named{name->second, graph.add_copy(entry.value)}).value);
      tensor.internal_name = entry.name;
      tensor.annotations.set(kStructuredName, false);
      job.decisions.push_back({entry.name, "rename", "to " + name->second});
    }
  }
  job.contents.root = add_flat_dict(graph, entries, job.contents.root, Option::like);
}

void conform_to_reference(Transformation& job) {
  Contents& contents = job.contents;
  const Contents& reference = contents_of(*job.options.like);
  require_same_tensors(reference, contents);

  const std::vector<Named> wanted = named_tensors(reference.graph, reference.root);
  Positions positions;
  for (const Named& tensor : wanted) positions.emplace(tensor.name, positions.size());
  const std::vector<Named> tensors = named_tensors(contents.graph, contents.root);
  std::vector<Edit> edits;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const TensorNode& model = reference.graph.tensor(wanted[positions.at(tensors[i].name)].value);
    if (model.internal_name.empty() && !model.has(kOptimizerState)) continue;
    const auto take_over = [&model](TensorNode& tensor) {
      tensor.internal_name = model.internal_name;
      tensor.annotations.set(kOptimizerState, model.has(kOptimizerState));
    };
    edits.push_back({{i}, {{contents.graph.tensor(tensors[i].value).view, {}, take_over}}});
  }
  apply_edits(contents, tensors, std::move(edits), Option::like);
  if (is_flat_dict(reference.graph, reference.root)) {
    contents.root = add_flat_dict(contents.graph, named_leaves(contents.graph, contents.root),
                                  contents.root, Option::like);
  }
  int depth = 0;
  reorder(contents.graph, contents.root, "", positions, depth);
}

}  // namespace ckpt

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "transform/edit.h"
#include "transform/lora/changes.h"

namespace ckpt::lora {
namespace {

using Results = std::map<std::string, Tensor>;

Results results_of(const Merge& merge, const std::shared_ptr<NumberStore>& store) {
  Results results;
  for (const auto& [name, change] : merge.changes) {
    if (!change.same_as.empty()) continue;
    results[name] = change.update ? updated(change.start, *change.update,
                                            {name, merge.job.options.allow_overflow, store})
                                  : change.start;
  }
  for (const auto& [name, change] : merge.changes) {
    if (change.same_as.empty()) continue;
    results[name] = change.update || change.is_replaced ? results.at(change.same_as) : change.start;
  }
  return results;
}

void note_change(Merge& merge, const std::string& name, const Change& change) {
  std::vector<Decision>& decisions = merge.job.decisions;
  const std::string from = printable(merge.adapter.path);
  const Place::Origin origin = merge.base.find(name)->origin;
  if (origin == Place::Origin::omitted)
    decisions.push_back({name, "add", "the file omitted it while it was tied"});
  if (change.is_replaced) {
    decisions.push_back({name, origin == Place::Origin::added ? "add" : "replace",
                         fmt::format("saved in {}", from)});
  }
  if (change.update)
    decisions.push_back({name, "merge", fmt::format("{}, from {}", change.how, from)});
}

void apply_changes(Merge& merge, const std::shared_ptr<NumberStore>& store) {
  Contents& contents = merge.job.contents;
  const std::vector<Named>& tensors = merge.base.tensors();
  const Results results = results_of(merge, store);
  std::vector<Edit> edits;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const auto result = results.find(tensors[i].name);
    if (result == results.end()) continue;
    edits.push_back({{i}, {{result->second}}});
    note_change(merge, result->first, merge.changes.at(result->first));
  }
  // New names come after the last tensor.
  for (const auto& result : results) {
    const std::string& name = result.first;
    if (merge.base.find(name)->origin == Place::Origin::stored) continue;
    if (edits.empty() || edits.back().takes[0] != tensors.size() - 1)
      edits.push_back({{tensors.size() - 1}, {{contents.graph.tensor(tensors.back().value).view}}});
    edits.back().gives.push_back({result.second, name, [](TensorNode& node) {
                                    node = {.view = node.view, .parameter = node.parameter};
                                  }});
    note_change(merge, name, merge.changes.at(name));
    std::erase_if(contents.metadata, [&](const auto& entry) { return entry.first == name; });
  }
  apply_edits(contents, tensors, std::move(edits), Option::lora);
}

void merge_one(Transformation& job, const std::string& path,
               const std::shared_ptr<NumberStore>& store) {
  const Adapter adapter = open_adapter(path, job.contents);
  Merge merge{job, adapter, BaseModel(job)};
  if (merge.base.tensors().empty()) fail_usage("{} finds no tensor to change", Option::lora);
  in_file(adapter.path, [&] {
    const Ties ties = find_ties(merge);
    place_saved_tensors(merge);
    share_replacements(merge, ties);
    settle_sizes(merge);
    place_layers(merge);
    settle_ties(merge, ties);
  });
  apply_changes(merge, store);
}

}  // namespace

bool Merge::is_left_out(const std::string& name) {
  if (base.find(name)->origin != Place::Origin::left_out) return false;
  job.decisions.push_back(
      {name, "drop",
       fmt::format("it is not selected, so nor is its part of {}", printable(adapter.path))});
  return true;
}

void Merge::set_in_config(const std::string& key, const std::string& json, std::string_view why) {
  base.config.value().set(key, json);
  base.config->store_in(job.contents);
  job.contents.changed_config_keys.push_back(key);
  job.decisions.push_back(
      {"config.json", "replace",
       fmt::format("{}{}, since {}", key, json.starts_with('{') ? "" : " becomes " + json, why)});
}

}  // namespace ckpt::lora

namespace ckpt {

void merge_adapters(Transformation& job) {
  const auto store = std::make_shared<NumberStore>();
  for (const std::string& path : job.options.adapters) lora::merge_one(job, path, store);
}

}  // namespace ckpt

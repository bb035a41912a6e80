#include "transform/recipe/workspace.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/descriptions.h"
#include "checkpoint/flattening.h"
#include "formats/common/annotations.h"
#include "model/name_matching.h"
#include "model/outsized.h"
#include "transform/quantized/selection.h"
#include "transform/quantized/weights.h"
#include "transform/steps.h"

namespace ckpt {
namespace {

// Paddle's other name for a tensor does not fit its parts, and a copy cannot share it.
void forget_other_names(TensorNode& tensor) {
  tensor.internal_name.clear();
  tensor.annotations.set(kStructuredName, false);
}

}  // namespace

std::string RecipeValue::described() const {
  if (!is_tensor) return quote(name);
  return fmt::format("{} ({})", quote(name), describe(tensor.dtype, tensor.shape));
}

Workspace::Workspace(Contents& contents)
    : contents_(contents),
      leaves_(named_leaves(contents.graph, contents.root)),
      uses_(leaves_.size()) {
  const Graph& graph = contents.graph;
  std::unordered_map<std::string, std::size_t> first_of_view;
  values_.reserve(leaves_.size());
  for (const auto& [name, leaf] : leaves_) {
    names_.insert(name);
    RecipeValue& value = values_.emplace_back(RecipeValue{name, values_.size()});
    value.is_tensor = graph.is(leaf, Kind::tensor);
    if (!value.is_tensor) continue;
    value.tensor = graph.tensor(leaf).view;
    const auto [first, is_new] = first_of_view.try_emplace(view_key(value.tensor), value.origin);
    if (!is_new) value.is_tied = values_[first->second].is_tied = true;
  }
}

void Workspace::require_plain_elements(const RecipeValue& value) const {
  const Value leaf = leaves_[value.origin].value;
  const TensorNode& node = contents_.graph.tensor(leaf);
  const std::string name = quote(value.name);
  if (node.layout == Layout::untyped)
    fail_usage("the dtype of {} is unknown", name, describe_with_spec());
  if (node.layout == Layout::quantized || node.layout == Layout::blocks) {
    fail_unsupported("{} is a quantized tensor", name,
                     with({{Option::dequantize, "DTYPE"}}, "makes it a plain one first"));
  }
  if (node.layout != Layout::dense) {
    fail_unsupported("{} is a {} tensor, which a recipe can only rename, copy or drop", name,
                     facts_of(contents_.graph, leaf).layout);
  }
  if (bit_width(value.tensor.dtype) < 8) {
    fail_unsupported("{} is of {}, whose elements share bytes", name,
                     to_string(value.tensor.dtype));
  }
  require_readable(node);
}

std::string Workspace::names_near(const std::string& glob) const {
  Graph graph;
  const Value dict = graph.add_dict();
  const Value none = graph.add_none();
  for (const RecipeValue& value : values_) graph.insert(dict, value.name, none);
  return nearest_names(graph, dict, glob);
}

void Workspace::replace(std::vector<Replacement> replacements) {
  std::map<std::size_t, std::vector<RecipeValue>> in_place_of;
  for (Replacement& each : replacements) {
    for (const std::size_t taken : each.takes) {
      if (!in_place_of.try_emplace(taken).second)
        fail_usage("it would use {} twice", quote(values_[taken].name));
      names_.erase(names_.find(values_[taken].name));
    }
  }
  bool one_for_one = true;
  for (Replacement& each : replacements) {
    for (const RecipeValue& given : each.gives) {
      const std::string& source = values_[each.takes[0]].name;
      if (given.name.empty()) fail_usage("it leaves nothing of the name {}", quote(source));
      if (names_.contains(given.name)) {
        fail_usage("two names collide: it would make {} of {}, and that name is taken",
                   quote(given.name), quote(source));
      }
      names_.insert(given.name);
    }
    one_for_one &= each.takes.size() == 1 && each.gives.size() == 1;
    in_place_of[each.takes[0]] = std::move(each.gives);
  }
  // A generated recipe may have a step for each name.
  if (one_for_one) {
    for (auto& [position, gives] : in_place_of) values_[position] = std::move(gives[0]);
    return;
  }
  std::vector<RecipeValue> next;
  next.reserve(names_.size());
  for (std::size_t position = 0; position < values_.size(); ++position) {
    if (const auto found = in_place_of.find(position); found != in_place_of.end()) {
      std::ranges::move(found->second, std::back_inserter(next));
    } else {
      next.push_back(std::move(values_[position]));
    }
  }
  values_ = std::move(next);
  if (values_.empty()) fail_usage("it leaves nothing of the checkpoint");
}

void Workspace::warn_of_quantized_weights() {
  std::vector<Named> tensors;
  std::vector<ElementUse> uses;
  std::vector<bool> is_cast;
  for (std::size_t i = 0; i < leaves_.size(); ++i) {
    if (!contents_.graph.is(leaves_[i].value, Kind::tensor)) continue;
    tensors.push_back(leaves_[i]);
    is_cast.push_back(uses.emplace_back(uses_[i]).cast);
  }
  quantized::warn_of_cast(contents_, tensors, is_cast);
  std::vector<std::string> names;
  for (const quantized::Weight& weight : quantized::find_weights(contents_.graph, tensors)) {
    const auto scales = weight.parts.find(quantized::Role::scales);
    if (scales == weight.parts.end() || uses[scales->second].moved || uses[scales->second].parted)
      continue;
    const bool has_one_scale =
        element_count(contents_.graph.tensor(tensors[scales->second].value).view.shape) == 1;
    if (uses[weight.values()].parted || (uses[weight.values()].moved && !has_one_scale))
      names.push_back(tensors[weight.values()].name);
  }
  if (names.empty()) return;
  contents_.warn("scales-left", names[0],
                 say("the recipe changes quantized weights and not their scales, which then no "
                     "longer fit: {}",
                     quote_some(names), use({{Option::dequantize, "DTYPE"}})));
}

// A program that looks into that dict will not find the value.
void Workspace::warn_of_keys_beside_dicts(const std::vector<Edit>& edits) {
  std::unordered_set<std::string> containers;
  walk(contents_.graph, contents_.root,
       {.leaf = [](const std::string&, Value) {},
        .enter =
            [&](const std::string& name, Value) {
              containers.insert(name + '.');
              return true;
            }});
  if (containers.empty()) return;
  for (const Edit& edit : edits) {
    for (const NewTensor& given : edit.gives) {
      for (std::size_t dot = given.name.find('.'); dot != std::string::npos;
           dot = given.name.find('.', dot + 1)) {
        const std::string prefix = given.name.substr(0, dot + 1);
        if (leaves_[edit.takes[0]].name.starts_with(prefix) || !containers.contains(prefix))
          continue;
        return contents_.warn("key-beside-dict", given.name,
                              say("{} stays in the dict that it came from, and does not go into {}",
                                  quote(given.name), quote(prefix.substr(0, dot))));
      }
    }
  }
}

void Workspace::finish() {
  warn_of_quantized_weights();
  Graph& graph = contents_.graph;
  std::vector<Edit> edits;
  std::vector<std::pair<std::string, std::string>> renamed_modules;
  auto value = values_.begin();
  for (std::size_t origin = 0; origin < leaves_.size(); ++origin) {
    const Named& leaf = leaves_[origin];
    Edit edit{{origin}, {}};
    for (; value != values_.end() && value->origin == origin; ++value) {
      if (value->name != leaf.name && edit.gives.empty())
        renamed_modules.emplace_back(module_of(leaf.name), module_of(value->name));
      edit.gives.push_back({std::move(value->tensor),
                            value->name == leaf.name ? "" : std::move(value->name),
                            value->is_new ? forget_other_names : nullptr});
    }
    const bool stays = edit.gives.size() == 1 && edit.gives[0].name.empty() &&
                       (!graph.is(leaf.value, Kind::tensor) ||
                        view_key(edit.gives[0].tensor) == view_key(graph.tensor(leaf.value).view));
    if (!stays) edits.push_back(std::move(edit));
  }
  values_ = {};
  names_ = {};
  if (new_names_fit(contents_, leaves_, edits)) {
    warn_of_keys_beside_dicts(edits);
  } else {
    contents_.warn("flattened", "",
                   "the recipe moves values out of their dicts, so the checkpoint becomes flat");
    flatten_contents(contents_, leaves_, Keeping::every_leaf, Option::recipe);
  }
  apply_edits(contents_, leaves_, std::move(edits), Option::recipe);
  follow_with_modules(renamed_modules);
}

void Workspace::follow_with_modules(
    const std::vector<std::pair<std::string, std::string>>& renamed) {
  if (renamed.empty()) return;
  std::unordered_map<std::string, std::string> new_prefixes(renamed.begin(), renamed.end());
  // A module that still has some of its tensors stays.
  for (const Named& leaf : named_leaves(contents_.graph, contents_.root))
    new_prefixes.erase(module_of(leaf.name));
  rename_modules(contents_.graph, contents_.root, [&](std::string& prefix) {
    if (const auto found = new_prefixes.find(prefix); found != new_prefixes.end())
      prefix = found->second;
  });
}

}  // namespace ckpt

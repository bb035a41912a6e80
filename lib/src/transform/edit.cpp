#include "transform/edit.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/rewrite.h"
#include "codecs/numpy_objects.h"
#include "model/facts/digest.h"

namespace ckpt {
namespace {

class Editor {
 public:
  Editor(Contents& contents, const std::vector<Named>& tensors, std::vector<Edit> edits,
         const Message& step)
      : contents_(contents),
        graph_(contents.graph),
        tensors_(tensors),
        edits_(std::move(edits)),
        step_(step),
        edit_of_(tensors.size()),
        has_plain_values_(std::ranges::any_of(
            tensors, [&](const Named& each) { return !graph_.is(each.value, Kind::tensor); })) {
    for (const Edit& edit : edits_) {
      for (const std::size_t position : edit.takes) {
        if (std::exchange(edit_of_.at(position), &edit) != nullptr)
          fail_usage("{} would use {} twice", step_, quote(tensors_[position].name));
      }
    }
  }

  void run() {
    keep_ties();
    if (std::ranges::all_of(edits_, is_one_for_one) && nodes_come_out_alike())
      return edit_in_place();
    replace_taken();
    if (with_new_names_.empty()) return;
    put_in_new_names();
    require_distinct_names();
  }

 private:
  static bool is_one_for_one(const Edit& edit) {
    return edit.takes.size() == 1 && edit.gives.size() == 1 && edit.gives[0].name.empty();
  }

  TensorNode& node_at(std::size_t position) const {
    return graph_.tensor(tensors_[position].value);
  }

  const std::string& name_of(const Edit& edit, const NewTensor& given) const {
    return given.name.empty() ? tensors_[edit.takes[0]].name : given.name;
  }

  void keep_ties() {
    std::map<Digest, const Edit*> first_alike;
    for (Edit& edit : edits_) {
      if (edit.operation.empty()) continue;
      Digest key = digest_of(edit.operation);
      for (const std::size_t position : edit.takes)
        key = digest_of(view_key(node_at(position).view), key);
      const Edit& first = *first_alike.try_emplace(key, &edit).first->second;
      for (std::size_t i = 0; &first != &edit && i < edit.gives.size(); ++i)
        edit.gives[i].tensor = first.gives.at(i).tensor;
    }
  }

  TensorNode node_for(const Edit& edit, const NewTensor& given) const {
    const TensorNode& taken = node_at(edit.takes[0]);
    TensorNode node = taken;
    node.view = given.tensor;
    if (node.view.strides != taken.view.strides) node.annotations.drop_those_of_strides();
    if (given.amend) given.amend(node);
    if (is_masked_array_call(graph_, node.array_call) &&
        (node.view.shape != taken.view.shape || node.view.strides != taken.view.strides)) {
      fail_unsupported("{} is a masked array, whose mask would no longer fit its elements",
                       quote(tensors_[edit.takes[0]].name));
    }
    return node;
  }

  // One node can have several names, and be edited differently under each.
  bool nodes_come_out_alike() const {
    std::unordered_map<const TensorNode*, const Edit*> first_edits;
    for (std::size_t position = 0; position < tensors_.size(); ++position) {
      if (!graph_.is(tensors_[position].value, Kind::tensor)) continue;
      const Edit* edit = edit_of_[position];
      const Edit* first = first_edits.try_emplace(&node_at(position), edit).first->second;
      if (first == edit) continue;
      if (first == nullptr || edit == nullptr) return false;
      const TensorNode one = node_for(*first, first->gives[0]);
      const TensorNode other = node_for(*edit, edit->gives[0]);
      if (view_key(one.view) != view_key(other.view) || one.internal_name != other.internal_name ||
          one.annotations != other.annotations)
        return false;
    }
    return true;
  }

  // This also reaches the uses that have no name, such as an optimizer's keys.
  void edit_in_place() {
    for (const Edit& edit : edits_) node_at(edit.takes[0]) = node_for(edit, edit.gives[0]);
  }

  Value add(const Edit& edit, const NewTensor& given) {
    const Value value = graph_.add_copy(tensors_[edit.takes[0]].value);
    if (graph_.is(value, Kind::tensor)) graph_.tensor(value) = node_for(edit, given);
    return value;
  }

  // The first tensor that an edit gives holds the place for them all.
  void replace_taken() {
    std::size_t next = 0;
    const Value root =
        rewrite(graph_, contents_.root, [&](const std::string&, Value value, bool leaf, Marks&) {
          if (has_plain_values_ ? !leaf : !graph_.is(value, Kind::tensor)) return value;
          const std::size_t position = next++;
          const Edit* edit = edit_of_[position];
          if (edit == nullptr) return value;
          if (position != edit->takes[0] || edit->gives.empty()) return kAbsent;
          const Value first = add(*edit, edit->gives[0]);
          if (edit->gives.size() > 1 || !edit->gives[0].name.empty())
            with_new_names_.emplace(first, edit);
          return first;
        });
    contents_.root = root != kAbsent ? root : graph_.add_dict();
  }

  [[noreturn]] void fail_outside(const std::string& name) const {
    fail_usage("{} would move a tensor out of its dict, to {}", step_, quote(name),
               Remedy{"add", {Option::tensors_only}, ""});
  }

  void put_in_new_names() {
    std::vector<Value> dicts;
    graph_.for_each_reachable(contents_.root, [&](Value value) {
      if (graph_.is(value, Kind::dict)) dicts.push_back(value);
    });
    std::map<Value, const Edit*> unplaced = with_new_names_;
    for (const Value dict : dicts) {
      std::vector<Value> items;
      bool changed = false;
      graph_.for_each_entry(dict, [&](Value key, Value value) {
        const auto place = with_new_names_.find(value);
        if (place == with_new_names_.end() || is_positional_key(graph_, key)) {
          items.insert(items.end(), {key, value});
          return;
        }
        append_entries(*place->second, key, value, items);
        unplaced.erase(value);
        changed = true;
      });
      if (changed) graph_.set_items(dict, items);
    }
    for (const auto& [first, edit] : unplaced) fail_outside(name_of(*edit, edit->gives.back()));
  }

  void append_entries(const Edit& edit, Value key, Value first, std::vector<Value>& items) {
    const std::string& taken = tensors_[edit.takes[0]].name;
    const std::string prefix = without_suffix(taken, key_label(graph_, key, 0));
    for (const NewTensor& given : edit.gives) {
      const std::string& name = name_of(edit, given);
      if (!name.starts_with(prefix)) fail_outside(name);
      items.push_back(name == taken ? key : graph_.add_text(name.substr(prefix.size())));
      items.push_back(&given == edit.gives.data() ? first : add(edit, given));
    }
  }

  void require_distinct_names() const {
    std::unordered_map<std::string_view, bool> is_seen;
    for (const auto& [first, edit] : with_new_names_) {
      for (const NewTensor& given : edit->gives) is_seen[name_of(*edit, given)];
    }
    const auto see = [&](const std::string& name, Value /*value*/) {
      const auto seen = is_seen.find(name);
      if (seen != is_seen.end() && std::exchange(seen->second, true))
        fail_usage("two names collide: {} would give two values the name {}", step_, quote(name));
      return true;
    };
    walk(graph_, contents_.root, {see, see});
  }

  Contents& contents_;
  Graph& graph_;
  const std::vector<Named>& tensors_;
  std::vector<Edit> edits_;
  const Message& step_;
  std::vector<const Edit*> edit_of_;  // For each tensor; null for one that stays.
  bool has_plain_values_;
  std::map<Value, const Edit*> with_new_names_;  // By the tensor that holds their place.
};

}  // namespace

void apply_edits(Contents& contents, const std::vector<Named>& tensors, std::vector<Edit> edits,
                 const Message& step) {
  if (!edits.empty()) Editor(contents, tensors, std::move(edits), step).run();
}

bool new_names_fit(const Contents& contents, const std::vector<Named>& leaves,
                   const std::vector<Edit>& edits) {
  const Graph& graph = contents.graph;
  std::vector<const Edit*> edit_of(leaves.size());
  for (const Edit& edit : edits) edit_of[edit.takes[0]] = &edit;
  // What the names in each open container start with; unset if it is no dict.
  std::vector<std::optional<std::string>> prefixes(1);
  if (graph.is(contents.root, Kind::dict)) prefixes[0] = "";
  std::size_t position = 0;
  bool fit = true;
  const NameVisitor check = [&](const std::string& name, Value value) {
    const Edit* edit = edit_of[position++];
    if (edit == nullptr) return;
    const std::optional<std::string>& prefix = prefixes.back();
    const bool has_own_key = prefix && name[prefix->size()] != '#' && is_leaf(graph, value);
    for (const NewTensor& given : edit->gives) {
      fit &= (given.name.empty() && edit->gives.size() == 1) ||
             (has_own_key && (given.name.empty() || given.name.starts_with(*prefix)));
    }
  };
  walk(graph, contents.root,
       {.leaf = check,
        .enter =
            [&](const std::string& name, Value container) {
              prefixes.emplace_back();
              if (graph.is(container, Kind::dict)) prefixes.back() = name + '.';
              return true;
            },
        .leave = [&] { prefixes.pop_back(); }});
  return fit;
}

}  // namespace ckpt

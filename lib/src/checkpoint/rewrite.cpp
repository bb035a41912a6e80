#include "checkpoint/rewrite.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "base/limits.h"
#include "model/walker.h"

namespace ckpt {
namespace {

class RewriteWalk {
 public:
  RewriteWalk(Graph& graph, const Rewriter& rewriter)
      : graph_(graph), rewriter_(rewriter), containers_(graph), budget_(graph) {}

  Value start(Value root, Marks marks) {
    if (!is_leaf(graph_, root)) return descend(root, false, false, marks);
    if (graph_.is(root, Kind::dict) || graph_.is_sequence(root)) return root;
    return visit(root_leaf_name(graph_, root), root, false, marks);
  }

 private:
  Value visit(std::string_view label, Value value, bool submodule, Marks marks) {
    const std::size_t length = name_.size();
    if (labels_++ > 0) name_ += '.';
    name_ += label;
    budget_.spend(name_, graph_.is(value, Kind::tensor));
    const bool cycle = !is_leaf(graph_, value) && !containers_.follow(value, submodule);
    const bool leaf = cycle || is_leaf(graph_, value);
    Value result = rewriter_(name_, value, leaf, marks);
    if (result == value && !leaf) {
      result = descend(value, false, false, marks);
    } else if (result != kAbsent) {
      if (result == value && cycle) result = stand_in_for(value);
      if (result != kAbsent) ++kept_;
    }
    --labels_;
    name_.resize(length);
    return result;
  }

  // A reference back to a container has to lead to what that container becomes.
  Value stand_in_for(Value container) {
    if (!containers_.is_open(container)) return cyclic_results_.at(container);
    Value& stand_in = stand_ins_[container];
    if (stand_in == kAbsent) stand_in = graph_.add_none();
    return stand_in;
  }

  Value descend(Value container, bool unlabelled, bool holds_modules, Marks marks) {
    const DepthGuard guard(depth_);
    const std::uint64_t opened = containers_.open(container);
    const Value result = rewrite_children(container, unlabelled, holds_modules, marks);
    if (containers_.close(container, opened)) cyclic_results_.emplace(container, result);
    return result;
  }

  Value rewrite_children(Value container, bool unlabelled, bool holds_modules, Marks marks) {
    const std::uint64_t kept_before = kept_;
    std::vector<Value> items;
    for_each_child(graph_, container, unlabelled, [&](const Child& child) {
      const Value result = child.label ? visit(*child.label, child.value, holds_modules, marks)
                           : containers_.is_open(child.value)
                               ? child.value
                               : descend(child.value, true, child.holds_modules, marks);
      if (result == child.value) return;
      if (items.empty())
        items.assign(graph_.items(container).begin(), graph_.items(container).end());
      items[child.slot] = result;
    });
    const auto referred_to = stand_ins_.extract(container);
    const Value stand_in = referred_to.empty() ? kAbsent : referred_to.mapped();
    if (items.empty()) return container;
    if (kept_ == kept_before && !unlabelled) return kAbsent;
    // Equal results stay one node, so that what was shared still is.
    Value& result = results_[{container, items}];
    if (result == kAbsent) result = rebuild(container, items, marks);
    if (stand_in == kAbsent) return result;
    graph_.replace(stand_in, result);
    return stand_in;
  }

  Value copy_with(Value container, std::span<const Value> items) {
    const Value copy = graph_.add_copy(container);
    graph_.set_items(copy, items);
    return copy;
  }

  Value rebuild(Value container, std::vector<Value> items, Marks marks) {
    if (graph_.is(container, Kind::object)) return rebuild_object(container, items, marks);
    const bool dict = graph_.is(container, Kind::dict);
    while (!dict && !items.empty() && items.back() == kAbsent) items.pop_back();
    if (!dict && std::find(items.begin(), items.end(), kAbsent) == items.end())
      return copy_with(container, items);
    std::vector<Value> entries;
    for (std::size_t slot = dict ? 1 : 0; slot < items.size(); slot += dict ? 2 : 1) {
      if (items[slot] == kAbsent) continue;
      entries.push_back(dict ? items[slot - 1]
                             : graph_.add_integer(static_cast<std::int64_t>(slot)));
      entries.push_back(items[slot]);
    }
    return dict ? copy_with(container, entries) : graph_.add_container(Kind::dict, entries);
  }

  Value rebuild_object(Value object, std::span<const Value> parts, Marks marks) {
    const Value copy = copy_with(object, parts);
    const auto same_length = [&](Part part) {
      const Value before = graph_.part(object, part);
      const Value after = graph_.part(copy, part);
      return graph_.kind(before) == graph_.kind(after) &&
             graph_.items(before).size() == graph_.items(after).size();
    };
    if (marks.included && same_length(Part::arguments) && same_length(Part::list_items))
      return copy;
    const Value dict = graph_.add_dict();
    insert_members(dict, copy, false);
    return dict;
  }

  void insert_members(Value dict, Value from, bool unlabelled) {
    const DepthGuard guard(depth_);
    for_each_child(graph_, from, unlabelled, [&](const Child& child) {
      child.label ? graph_.insert(dict, *child.label, child.value)
                  : insert_members(dict, child.value, true);
    });
  }

  Graph& graph_;
  const Rewriter& rewriter_;
  OpenContainers containers_;
  NameBudget budget_;
  std::string name_;
  int labels_ = 0;
  int depth_ = 0;
  std::uint64_t kept_ = 0;
  std::unordered_map<Value, Value> stand_ins_;
  std::unordered_map<Value, Value> cyclic_results_;
  std::map<std::pair<Value, std::vector<Value>>, Value> results_;
};

}  // namespace

Value rewrite(Graph& graph, Value root, const Rewriter& rewriter, Marks marks) {
  return RewriteWalk(graph, rewriter).start(root, marks);
}

}  // namespace ckpt

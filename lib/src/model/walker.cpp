#include "model/walker.h"

#include <algorithm>
#include <utility>

#include "base/limits.h"
#include "base/text.h"

namespace ckpt {

bool OpenContainers::has(Value container, std::uint8_t flags) const {
  const auto index = static_cast<std::size_t>(container);
  return index < states_.size() && (states_[index] & flags) != 0;
}

std::uint8_t& OpenContainers::state(Value container) {
  const auto index = static_cast<std::size_t>(container);
  if (index >= states_.size()) states_.resize(graph_.size());
  return states_[index];
}

bool OpenContainers::follow(Value container, bool submodule) {
  if (!has(container, kOpen | kCyclic | kSealed)) return true;
  if (!has(container, kOpen | kSealed) && (submodule || open_objects_ == 0) &&
      graph_.is(container, Kind::object) &&
      is_module_state(graph_, graph_.part(container, Part::state))) {
    return true;
  }
  ++cycles_;
  return false;
}

std::uint64_t OpenContainers::open(Value container) {
  state(container) |= kOpen;
  if (graph_.is(container, Kind::object)) ++open_objects_;
  return cycles_;
}

bool OpenContainers::close(Value container, std::uint64_t opened) {
  const bool cyclic = cycles_ != opened;
  state(container) =
      static_cast<std::uint8_t>((state(container) & ~kOpen) | (cyclic ? kCyclic : 0));
  if (graph_.is(container, Kind::object)) --open_objects_;
  return cyclic;
}

NameBudget::NameBudget(const Graph& graph)
    : tensors_left_((graph.size() + limits::kNodeAllowance) * limits::kNamesPerNode),
      names_left_(tensors_left_ + limits::kPlainNameAllowance),
      bytes_left_((graph.size() + limits::kNodeAllowance) * limits::kNameBytesPerNode) {}

void NameBudget::spend(const std::string& name, bool tensor) {
  if (names_left_ == 0 || bytes_left_ < name.size() || (tensor && tensors_left_ == 0)) {
    fail(ErrorKind::limit, "values that refer to each other expand to too many names, around {}",
         quote(name), with({Option::root, Option::exclude}, "can leave that part out"));
  }
  --names_left_;
  bytes_left_ -= name.size();
  if (tensor) --tensors_left_;
}

void Walker::start(Value root) {
  if (!is_leaf(graph_, root)) {
    descend(root, false, false);
  } else if (!graph_.is(root, Kind::dict) && !graph_.is_sequence(root)) {
    visit_labelled(root_leaf_name(graph_, root), root, false);
  }
}

void Walker::resume(const std::string& name, Value value) {
  if (!std::exchange(resumed_, true)) {
    for (const Value container : with_tensors_) containers_.seal(container);
  }
  name_.clear();
  visit_labelled(name, value, false);
}

void Walker::descend(Value container, bool unlabelled, bool holds_modules) {
  if (!leaves_without_tensors_.empty()) {
    const auto known = leaves_without_tensors_.find(container);
    if (known != leaves_without_tensors_.end()) return add_plain_leaves(known->second);
  }
  const DepthGuard guard(depth_);
  if (on_container) on_container(name_, container);
  const std::uint64_t plain_before = plain_leaves_;
  const std::uint64_t tensors_before = tensors_and_cycles_;
  const std::uint64_t opened = containers_.open(container);
  for_each_child(graph_, container, unlabelled,
                 [&](const Child& child) { visit_child(container, child, holds_modules); });
  containers_.close(container, opened);

  // Walking a small one again is cheaper than remembering it.
  constexpr std::uint64_t kWorthRemembering = 64;
  if (tensors_and_cycles_ != tensors_before) {
    if (on_container && !resumed_) with_tensors_.push_back(container);
  } else if (hooks_.tensors_only && (plain_leaves_ - plain_before >= kWorthRemembering ||
                                     plain_leaves_ == limits::kTensorBytes)) {
    leaves_without_tensors_.emplace(container, plain_leaves_ - plain_before);
  }
}

void Walker::visit_child(Value parent, const Child& child, bool submodule) {
  if (!child.label) {
    budget_.spend(name_, false);
    if (!containers_.is_open(child.value)) descend(child.value, true, child.holds_modules);
    return;
  }
  if (label_of_key && graph_.is(parent, Kind::dict)) {
    const Value key = graph_.items(parent)[child.slot - 1];
    if (const auto label = is_positional_key(graph_, key) ? label_of_key(key) : std::nullopt)
      return visit_labelled(*label, child.value, submodule);
  }
  visit_labelled(*child.label, child.value, submodule);
}

void Walker::visit_labelled(std::string_view label, Value value, bool submodule) {
  const std::size_t length = name_.size();
  if (labels_++ > 0) name_ += '.';
  name_ += label;
  budget_.spend(name_, graph_.is(value, Kind::tensor));
  visit(value, submodule);
  --labels_;
  name_.resize(length);
}

void Walker::visit(Value value, bool submodule) {
  const bool leaf = is_leaf(graph_, value);
  if (!leaf && containers_.follow(value, submodule)) {
    if (hooks_.enter && !hooks_.enter(name_, value)) return;
    descend(value, false, false);
    if (hooks_.leave) hooks_.leave();
    return;
  }
  const bool tensor = graph_.is(value, Kind::tensor);
  if (tensor || !leaf) ++tensors_and_cycles_;
  if (!tensor) add_plain_leaves(1);
  hooks_.leaf(name_, value);
  // Those of blocks are just the tensor's dtype and shape.
  if (hooks_.details && tensor && graph_.tensor(value).details != kAbsent &&
      graph_.tensor(value).layout != Layout::blocks) {
    const DepthGuard guard(depth_);
    name_ += "#details";
    visit(graph_.tensor(value).details, false);
  }
}

// Sharing can multiply them past any integer.
void Walker::add_plain_leaves(std::uint64_t count) {
  plain_leaves_ = std::min(plain_leaves_ + count, limits::kTensorBytes);
}

std::uint64_t walk(const Graph& graph, Value root, const WalkHooks& hooks) {
  Walker walker(graph, hooks);
  walker.start(root);
  return walker.plain_leaves();
}

}  // namespace ckpt

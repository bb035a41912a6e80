#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "model/names.h"

namespace ckpt {

/// Decides which references a walk follows, for every walk that has to arrive at the same names.
///
/// A reference back to an enclosing container is not followed. Nor is a later reference to a
/// container with such a cycle in it: objects that all know each other have too many paths between
/// them to name each. A module is the exception, wherever a state dict would have its weights: as
/// a submodule, or outside any object.
class OpenContainers {
 public:
  explicit OpenContainers(const Graph& graph) : graph_(graph) {}

  bool is_open(Value container) const { return has(container, kOpen); }
  /// False for a reference that is not followed, which is then counted as a cycle.
  bool follow(Value container, bool submodule);

  /// Returns what `close` needs.
  std::uint64_t open(Value container);
  /// Returns whether there was a cycle in it.
  bool close(Value container, std::uint64_t opened);
  /// No later reference to it is followed.
  void seal(Value container) { state(container) |= kSealed; }

 private:
  static constexpr std::uint8_t kOpen = 1;
  static constexpr std::uint8_t kCyclic = 2;
  static constexpr std::uint8_t kSealed = 4;

  bool has(Value container, std::uint8_t flags) const;
  std::uint8_t& state(Value container);

  const Graph& graph_;
  std::vector<std::uint8_t> states_;
  std::uint64_t cycles_ = 0;
  int open_objects_ = 0;
};

/// Counts the names that a walk gives out, against the limits for a graph of that size.
class NameBudget {
 public:
  explicit NameBudget(const Graph& graph);
  void spend(const std::string& name, bool tensor);

 private:
  std::uint64_t tensors_left_;
  std::uint64_t names_left_;
  std::uint64_t bytes_left_;
};

/// The walk behind `walk`, for those who go on from where that ends.
class Walker {
 public:
  Walker(const Graph& graph, const WalkHooks& hooks)
      : graph_(graph), hooks_(hooks), containers_(graph), budget_(graph) {}

  void start(Value root);
  /// Walks a further value under `name`. A container with tensors that `start` has been through is
  /// now a reference, since they have their names.
  void resume(const std::string& name, Value value);
  std::uint64_t plain_leaves() const { return plain_leaves_; }

  /// Each container before its children, the root and those without a label too. Optional.
  NameVisitor on_container;
  /// The label for a key that would otherwise get its position, if it has a better one. Optional.
  std::function<std::optional<std::string>(Value key)> label_of_key;

 private:
  void descend(Value container, bool unlabelled, bool holds_modules);
  void visit_child(Value parent, const Child& child, bool submodule);
  void visit_labelled(std::string_view label, Value value, bool submodule);
  void visit(Value value, bool submodule);
  void add_plain_leaves(std::uint64_t count);

  const Graph& graph_;
  const WalkHooks& hooks_;
  OpenContainers containers_;
  NameBudget budget_;
  std::unordered_map<Value, std::uint64_t> leaves_without_tensors_;
  std::vector<Value> with_tensors_;
  std::uint64_t plain_leaves_ = 0;
  std::uint64_t tensors_and_cycles_ = 0;
  std::string name_;
  bool resumed_ = false;
  int labels_ = 0;
  int depth_ = 0;
};

}  // namespace ckpt

#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/graph.h"

// A value's name is its path from the root, joined with dots.
namespace ckpt {

struct Child {
  std::size_t slot = 0;  ///< Where it is among the parent's items.
  Value value = kAbsent;
  /// Unset for a level that adds nothing to names: an object's state, a module's `_parameters`.
  std::optional<std::string_view> label;
  bool holds_modules = false;  ///< It is a module's `_modules`.
};

/// A leaf has a name and nothing below it: a tensor, a scalar, an empty container, a set of plain
/// values, or an object with no more than scalar arguments.
bool is_leaf(const Graph& graph, Value value);

/// Whether this is the attribute dict of a pickled `nn.Module`.
bool is_module_state(const Graph& graph, Value state);

/// Whether it has no text of its own to be named by, as a tuple or a float has not.
bool is_positional_key(const Graph& graph, Value key);

/// `unlabelled` says whether `parent` itself was reached without a label.
void for_each_child(const Graph& graph, Value parent, bool unlabelled,
                    const std::function<void(const Child&)>& visit);

/// The part of a name after its last dot.
inline std::string_view last_part(std::string_view name) {
  return name.substr(name.rfind('.') + 1);
}

std::string key_label(const Graph& graph, Value key, std::size_t position);

/// What a leaf is called when it is the root.
std::string_view root_leaf_name(const Graph& graph, Value root);

using NameVisitor = std::function<void(const std::string& name, Value value)>;

struct WalkHooks {
  /// Each leaf, in order. A reference that is not followed (see `OpenContainers`) counts as one.
  NameVisitor leaf;
  /// Each named container before its children, which are skipped if it returns false. Optional.
  std::function<bool(const std::string& name, Value value)> enter = {};
  /// After the children of each container that was entered. Optional.
  std::function<void()> leave = {};
  /// Also visit what describes a tensor, such as quantization scales, under "NAME#details".
  bool details = false;
  /// Only tensors are of interest, so a shared container that has none need not be walked again.
  bool tensors_only = false;
};

/// Returns the number of leaves that are not tensors.
std::uint64_t walk(const Graph& graph, Value root, const WalkHooks& hooks);

inline void for_each_leaf(const Graph& graph, Value root, NameVisitor visit) {
  walk(graph, root, {std::move(visit)});
}

struct Named {
  std::string name;
  Value value = kAbsent;
};

std::vector<Named> named_leaves(const Graph& graph, Value root);
std::vector<Named> named_tensors(const Graph& graph, Value root);

/// The first leaf or container of that name; `kAbsent` if there is none.
Value find_named(const Graph& graph, Value root, std::string_view name);

/// Whether this is a dict from strings to leaves, so that its keys are the names.
bool is_flat_dict(const Graph& graph, Value value);

/// For each tensor, the position of the first that is the same view.
std::vector<std::size_t> first_ties(const Graph& graph, const std::vector<Named>& tensors);

}  // namespace ckpt

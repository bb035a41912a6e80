#include <fmt/format.h>

#include <deque>
#include <map>
#include <utility>

#include "ckpt/text.h"
#include "report/folding.h"
#include "report/listing.h"
#include "terminal/table.h"

namespace ckpt::app {
namespace {

/// Tensors by the dotted parts of their names.
class Tree {
 public:
  Tree(const Summary& summary, std::optional<unsigned> depth, bool fold)
      : depth_(depth.value_or(kDeepest)), fold_(fold), nodes_(1) {
    for (const TensorInfo& tensor : summary.tensors) insert(tensor);
    // Children come after their parents.
    for (std::size_t node = nodes_.size(); node-- > 0;) classify(nodes_[node]);
  }

  void print(const Terminal& out) const {
    Table({{"NAME", false, true},
           {"", true},
           {"DTYPE"},
           {"SHAPE"},
           {"TENSORS", true},
           {"ELEMENTS", true},
           {"SIZE", true},
           {"", false, true, Style::dim}},
          [this](const Table::RowVisitor& add) { add_children(add, nodes_[0], {}); })
        .print(out);
  }

 private:
  static constexpr unsigned kDeepest = 64;
  static constexpr std::size_t kMostListedSingly = 16;

  /// A node's number. The root's is 0, which also stands for none.
  using Index = std::uint32_t;

  // Small, since a name makes one for each of its parts.
  struct Node {
    std::string_view label;
    const TensorInfo* tensor = nullptr;
    // Data that has an earlier name counts under that one.
    std::uint64_t elements = 0;
    std::uint64_t bytes = 0;
    std::uint32_t tensors = 0;
    std::uint32_t tied = 0;
    Index last_child = 0;
    Index previous_sibling = 0;
    Index structure = 0;  // Equal for nodes with the same names, shapes and ties below them.
  };

  struct Level {
    std::string indent;
    unsigned number = 1;
    bool folded = false;  // Whether a row above stands for several nodes.
  };

  Index add_child(Index parent, std::string_view label, const TensorInfo* tensor) {
    const auto child = static_cast<Index>(nodes_.size());
    nodes_.push_back({.label = label,
                      .tensor = tensor,
                      .previous_sibling = std::exchange(nodes_[parent].last_child, child)});
    return child;
  }

  // Most nodes have one child, so a parent's newest is looked at directly, and only others indexed.
  Index child_of(Index parent, std::string_view label, const TensorInfo* tensor) {
    const Index newest = nodes_[parent].last_child;
    const bool is_branch = newest != 0 && nodes_[newest].tensor == nullptr;
    if (tensor == nullptr) {
      if (is_branch && nodes_[newest].label == label) return newest;
      if (const auto found = branches_.find({parent, label}); found != branches_.end())
        return found->second;
    }
    if (is_branch) branches_.emplace(std::pair(parent, nodes_[newest].label), newest);
    return add_child(parent, label, tensor);
  }

  void insert(const TensorInfo& tensor) {
    std::string_view rest = tensor.name;
    Index index = 0;
    for (unsigned level = 1; nodes_[index].tensor == nullptr; ++level) {
      const std::size_t dot = level < kDeepest ? rest.find('.') : std::string_view::npos;
      const bool last = dot == std::string_view::npos;
      index = child_of(index, rest.substr(0, dot), last ? &tensor : nullptr);
      Node& node = nodes_[index];
      ++node.tensors;
      node.tied += tensor.same_as ? 1U : 0U;
      node.elements += tensor.same_as ? 0 : element_count(tensor);
      node.bytes += tensor.same_as ? 0 : tensor.bytes;
      if (!last) rest.remove_prefix(dot + 1);
    }
  }

  std::vector<Index> children_of(const Node& node) const {
    std::vector<Index> children;
    for (Index child = node.last_child; child != 0; child = nodes_[child].previous_sibling)
      children.push_back(child);
    return {children.rbegin(), children.rend()};
  }

  void classify(Node& node) {
    std::string key = node.tensor != nullptr
                          ? fmt::format("{} {} {} {}", dtype_text(*node.tensor),
                                        shape_text(*node.tensor), node.bytes, node.tied)
                          : "";
    for (const Index child : children_of(node))
      key += fmt::format("\n{} {}", nodes_[child].structure, nodes_[child].label);
    node.structure = structures_.try_emplace(std::move(key), structures_.size()).first->second;
  }

  void add_children(const Table::RowVisitor& add, const Node& parent, const Level& level) const {
    const std::vector<Index> children = children_of(parent);
    NameGroups folder;
    std::vector<const Node*> firsts;
    for (const Index index : children) {
      const Node& child = nodes_[index];
      // `layers.0` and `layers.1` are one block twice; two weights called `w1` and `w2` are not.
      const bool repeatable = child.tensor == nullptr || children.size() > kMostListedSingly;
      if (folder.add(child.label, fold_ && repeatable ? std::to_string(child.structure)
                                                      : fmt::format("#{}", index)) == firsts.size())
        firsts.push_back(&child);
    }
    for (std::size_t group = 0; group < firsts.size(); ++group) {
      const std::vector<FoldedName> names = folder.names(group);
      for (const FoldedName& name : names)
        add_row(add, *firsts[group], name, level,
                group + 1 == firsts.size() && &name == &names.back());
    }
  }

  void add_row(const Table::RowVisitor& add, const Node& node, const FoldedName& name,
               const Level& level, bool last) const {
    const std::uint64_t copies = name.members;
    const bool leaf = node.tensor != nullptr;
    const bool top = level.number == 1;
    const bool folded = level.folded || copies > 1 || !name.has_first;
    const bool all_tied = node.tied == node.tensors;
    const std::string ties = node.tied == 0 ? ""
                             : leaf && !folded
                                 ? "tied to " + printable(node.tensor->same_as.value())
                             : all_tied ? "tied"
                                        : with_commas(node.tied * copies) + " tied";
    add({{level.indent +
              (top    ? ""
               : last ? "└─ "
                      : "├─ ") +
              printable(name.text),
          copies > 1 ? "×" + with_commas(copies) : "", leaf ? dtype_text(*node.tensor) : "",
          leaf ? shape_text(*node.tensor) : "", with_commas(node.tensors * copies),
          all_tied ? "" : with_commas(node.elements * copies),
          all_tied ? "" : format_size(node.bytes * copies), ties}});
    if (level.number < depth_)
      add_children(add, node,
                   {level.indent + (top    ? ""
                                    : last ? "   "
                                           : "│  "),
                    level.number + 1, folded});
  }

  unsigned depth_;
  bool fold_;
  std::deque<Node> nodes_;
  std::map<std::pair<Index, std::string_view>, Index> branches_;
  std::map<std::string, Index> structures_;
};

}  // namespace

void print_tree(const Summary& summary, std::optional<unsigned> depth, bool fold,
                const Terminal& out) {
  Tree(summary, depth, fold).print(out);
}

}  // namespace ckpt::app

#include <fmt/format.h>

#include <map>

#include "ckpt/text.h"
#include "folding.h"
#include "listing.h"
#include "table.h"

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

  Table table() const {
    Table table({{"NAME", false, true},
                 {"", true},
                 {"DTYPE"},
                 {"SHAPE"},
                 {"TENSORS", true},
                 {"ELEMENTS", true},
                 {"SIZE", true}});
    add_children(table, nodes_[0], "", 1);
    return table;
  }

 private:
  static constexpr unsigned kDeepest = 64;

  struct Node {
    std::string_view label;
    const TensorInfo* tensor = nullptr;
    std::vector<std::size_t> children = {};
    std::uint64_t tensors = 0;
    std::uint64_t elements = 0;
    std::uint64_t bytes = 0;
    std::size_t structure = 0;  // Equal for nodes with the same names and shapes below them.
  };

  void insert(const TensorInfo& tensor) {
    std::string_view rest = tensor.name;
    std::size_t node = 0;
    for (unsigned level = 1; nodes_[node].tensor == nullptr; ++level) {
      const std::size_t dot = level < kDeepest ? rest.find('.') : std::string_view::npos;
      const bool last = dot == std::string_view::npos;
      const std::string_view label = rest.substr(0, dot);
      const std::size_t child =
          last ? nodes_.size() : branches_.try_emplace({node, label}, nodes_.size()).first->second;
      if (child == nodes_.size()) {
        nodes_[node].children.push_back(child);
        nodes_.push_back({label, last ? &tensor : nullptr});
      }
      node = child;
      ++nodes_[node].tensors;
      nodes_[node].elements += element_count(tensor);
      nodes_[node].bytes += tensor.bytes;
      if (!last) rest.remove_prefix(dot + 1);
    }
  }

  void classify(Node& node) {
    std::string key = node.tensor != nullptr ? fmt::format("{} {} {}", dtype_text(*node.tensor),
                                                           shape_text(*node.tensor), node.bytes)
                                             : "";
    for (const std::size_t child : node.children)
      key += fmt::format("\n{} {}", nodes_[child].structure, nodes_[child].label);
    node.structure = structures_.try_emplace(std::move(key), structures_.size()).first->second;
  }

  void add_children(Table& table, const Node& parent, const std::string& indent,
                    unsigned level) const {
    NameFolder folder;
    std::vector<const Node*> firsts;
    for (const std::size_t index : parent.children) {
      const Node& child = nodes_[index];
      // `layers.0` and `layers.1` are one block twice; two weights called `w1` and `w2` are not.
      const bool repeatable = child.tensor == nullptr || parent.children.size() > kMostListedSingly;
      if (folder.add(child.label, fold_ && repeatable ? std::to_string(child.structure)
                                                      : fmt::format("#{}", index)) == firsts.size())
        firsts.push_back(&child);
    }
    for (std::size_t group = 0; group < firsts.size(); ++group) {
      const Node& node = *firsts[group];
      const bool last = group + 1 == firsts.size();
      const std::uint64_t copies = folder.members(group);
      const bool leaf = node.tensor != nullptr;
      table.add({indent +
                     (level == 1 ? ""
                      : last     ? "└─ "
                                 : "├─ ") +
                     printable(folder.name(group)),
                 copies > 1 ? "×" + with_commas(copies) : "", leaf ? dtype_text(*node.tensor) : "",
                 leaf ? shape_text(*node.tensor) : "", with_commas(node.tensors * copies),
                 with_commas(node.elements * copies), format_size(node.bytes * copies)});
      if (level < depth_)
        add_children(table, node, indent + (level == 1 ? "" : last ? "   " : "│  "), level + 1);
    }
  }

  static constexpr std::size_t kMostListedSingly = 16;

  unsigned depth_;
  bool fold_;
  std::vector<Node> nodes_;
  std::map<std::pair<std::size_t, std::string_view>, std::size_t> branches_;
  std::map<std::string, std::size_t> structures_;
};

}  // namespace

void print_tree(const Summary& summary, std::optional<unsigned> depth, bool fold,
                const Terminal& out) {
  Tree(summary, depth, fold).table().print(out);
}

}  // namespace ckpt::app

#include "ckpt/tree.h"

#include <unordered_set>

#include "base/big_integer.h"
#include "base/limits.h"
#include "base/text.h"
#include "checkpoint/integrity.h"
#include "checkpoint/tree_terms.h"
#include "ckpt/load.h"
#include "codecs/pickle_writer.h"
#include "formats/common/annotations.h"
#include "model/names.h"
#include "model/value_text.h"
#include "runtime/job.h"
#include "sources/checksummed.h"

namespace ckpt {
namespace {

using Making = Tree::Making;
using Origin = Tree::Origin;

class TreeFromGraph {
 public:
  TreeFromGraph(const Graph& graph, TreeDetail detail)
      : graph_(graph),
        exact_(detail == TreeDetail::exact),
        left_((graph.size() + limits::kNodeAllowance) * limits::kNamesPerNode) {}

  Tree convert(Value value) {
    const DepthGuard guard(depth_);
    if (left_-- == 0) fail(ErrorKind::limit, "shared values expand to too many copies");
    if (!exact_) return spell(value);
    const bool has_identity = graph_.kind(value) > Kind::bytes;
    Tree tree = !has_identity || met_.insert(value).second ? spell_exactly(value) : Tree{};
    if (has_identity) tree.id = static_cast<std::uint32_t>(value);
    tree.origin = counterpart<Origin>(kOrigins, graph_.origin(value));
    return tree;
  }

  static Tree back_reference() { return {Tree::Object{"<cycle>", {}}}; }

 private:
  Tree spell(Value value) {
    switch (graph_.kind(value)) {
      case Kind::none: return {};
      case Kind::boolean: return {graph_.integer(value) != 0};
      case Kind::integer:
        if (graph_.flavor(value) == Flavor::big)
          return {Tree::BigInteger{big_integer_to_decimal(graph_.text(value))}};
        return {graph_.integer(value)};
      case Kind::real: return {graph_.real(value)};
      case Kind::string: return {std::string(graph_.text(value))};
      case Kind::bytes: return {Tree::Bytes{std::string(graph_.text(value))}};
      case Kind::tensor: return {array(value)};
      case Kind::symbol: return {Tree::Object{graph_.dotted_name(value), {}}};
      default: return container(value);
    }
  }

  Tree spell_exactly(Value value) {
    const auto made_by = [&](std::string_view module, std::string_view type, Tree content) {
      std::vector<Tree> parts(kCallParts);
      parts[0] = name(module, type);
      parts[1].value.emplace<Tree::Tuple>().items.push_back(std::move(content));
      return call(fmt::format("{}.{}", module, type), Making::reduce, std::move(parts));
    };
    switch (graph_.flavor(value)) {
      case Flavor::bytearray: return made_by("builtins", "bytearray", spell(value));
      case Flavor::frozen: return made_by("builtins", "frozenset", {Tree::List{items_of(value)}});
      case Flavor::size:
        return made_by(graph_.origin(value) == Framework::oneflow ? "oneflow" : "torch", "Size",
                       {Tree::Tuple{items_of(value)}});
      default: break;
    }
    switch (graph_.kind(value)) {
      case Kind::symbol: return name(graph_.symbol_module(value), graph_.symbol_name(value));
      case Kind::dict: return dict_or_call(value);
      case Kind::object:
        return call(class_name(graph_, value), counterpart<Making>(kCalls, graph_.flavor(value)),
                    items_of(value));
      default: return spell(value);
    }
  }

  static Tree name(std::string_view module, std::string_view rest) {
    return {Tree::Object{fmt::format("{}.{}", module, rest),
                         {},
                         Making::name,
                         {{std::string(module)}, {std::string(rest)}}}};
  }

  static Tree call(std::string class_name, Making making, std::vector<Tree> parts) {
    return {Tree::Object{std::move(class_name), {}, making, std::move(parts)}};
  }

  std::vector<Tree> items_of(Value value) {
    std::vector<Tree> items;
    items.reserve(graph_.items(value).size());
    for (const Value item : graph_.items(value))
      items.push_back(item == kAbsent ? Tree{} : convert(item));
    return items;
  }

  Tree dict_or_call(Value value) {
    const auto [constructor, attributes] = graph_.extras(value);
    if (constructor == kAbsent && (attributes == kAbsent || has_only_metadata(graph_, value)))
      return {dict(value)};
    std::vector<Tree> parts(kCallParts);
    if (constructor == kAbsent) {
      parts[0] = name("collections", "OrderedDict");
      parts[1] = {Tree::Tuple{}};
    } else {
      parts = items_of(constructor);
    }
    if (attributes != kAbsent) parts[static_cast<std::size_t>(Part::state)] = convert(attributes);
    parts[static_cast<std::size_t>(Part::dict_items)] = {entries_of(value)};
    return call(
        constructor == kAbsent ? "collections.OrderedDict" : class_name(graph_, constructor),
        Making::reduce, std::move(parts));
  }

  Tree::Array array(Value value) {
    const TensorNode& node = graph_.tensor(value);
    Tree::Array array{node.view, node.parameter, node.internal_name};
    array.frozen = node.parameter && !node.requires_grad;
    if (node.layout != Layout::dense) {
      const Message why = node.layout == Layout::blocks
                              ? say("it is quantized in blocks, and so has no plain elements",
                                    use({{Option::dequantize, "float32"}}))
                              : say("it is a {} tensor, which has no plain elements",
                                    facts_of(graph_, value).layout);
      array.unreadable = why.text();
      array.unreadable_wording = why.lines();
    }
    if (!records_behind(node.view).empty()) array.records = {node.view.storage};
    if (!exact_) return array;
    array.requires_grad = node.requires_grad && !node.parameter;
    array.bare = node.has(kBareArray);
    array.keep_strides = node.has(kKeepStrides);
    if (node.subclass != kAbsent) array.subclass.push_back(convert(node.subclass));
    if (node.attributes != kAbsent) array.attributes.push_back(convert(node.attributes));
    return array;
  }

  // As in naming, a container with a cycle in it is opened once.
  Tree container(Value value) {
    if (!enclosing_.insert(value).second) {
      ++cycles_;
      return back_reference();
    }
    const std::uint64_t cycles_before = cycles_;
    Tree tree;
    if (graph_.is(value, Kind::object)) {
      add_members(
          tree.value.emplace<Tree::Object>(Tree::Object{class_name(graph_, value), {}}).members,
          value, false);
    } else if (graph_.is(value, Kind::dict)) {
      tree.value = dict(value);
    } else {
      std::vector<Tree>& items =
          graph_.is(value, Kind::list)    ? tree.value.emplace<Tree::List>().items
          : graph_.is(value, Kind::tuple) ? tree.value.emplace<Tree::Tuple>().items
                                          : tree.value.emplace<Tree::Set>().items;
      items = items_of(value);
    }
    if (cycles_ == cycles_before) enclosing_.erase(value);
    return tree;
  }

  Tree::Dict entries_of(Value value) {
    Tree::Dict result;
    graph_.for_each_entry(value, [&](Value key, Value item) {
      result.keys.push_back(convert(key));
      result.values.push_back(convert(item));
    });
    return result;
  }

  Tree::Dict dict(Value value) {
    Tree::Dict result = entries_of(value);
    result.ordered = graph_.flavor(value) == Flavor::ordered;
    if (has_only_metadata(graph_, value))
      result.metadata.push_back(convert(graph_.find(graph_.extras(value).attributes, "_metadata")));
    return result;
  }

  void add_members(Tree::Dict& members, Value from, bool unlabelled) {
    const DepthGuard guard(depth_);
    for_each_child(graph_, from, unlabelled, [&](const Child& child) {
      if (!child.label) return add_members(members, child.value, true);
      members.keys.push_back({std::string(*child.label)});
      members.values.push_back(convert(child.value));
    });
  }

  const Graph& graph_;
  bool exact_;
  std::uint64_t left_;
  std::uint64_t cycles_ = 0;
  std::unordered_set<Value> enclosing_;
  std::unordered_set<Value> met_;
  int depth_ = 0;
};

}  // namespace

Tree to_tree(const Checkpoint& checkpoint, TreeDetail detail) {
  const Contents& contents = contents_of(checkpoint);
  return in_file(contents.path, [&] {
    require_finished_and_typed(contents);
    return TreeFromGraph(contents.graph, detail).convert(contents.root);
  });
}

Tree::Dict to_flat_tree(const Checkpoint& checkpoint, TreeDetail detail) {
  const Contents& contents = contents_of(checkpoint);
  return in_file(contents.path, [&] {
    require_finished_and_typed(contents);
    TreeFromGraph converter(contents.graph, detail);
    Tree::Dict flat;
    std::unordered_set<std::string> names;
    for_each_leaf(contents.graph, contents.root, [&](const std::string& name, Value value) {
      if (!names.insert(name).second)
        fail_unsupported("two values are named {}, so they cannot be listed by name", quote(name));
      flat.keys.push_back({name});
      flat.values.push_back(is_leaf(contents.graph, value) ? converter.convert(value)
                                                           : TreeFromGraph::back_reference());
    });
    return flat;
  });
}

Tensor view_with_records(const Tree::Array& array) {
  Tensor tensor = array.tensor;
  if (!array.records.empty() && tensor.storage && records_behind(tensor).empty())
    tensor.storage =
        with_records_of({.shape = {}, .strides = {}, .storage = array.records[0]}, tensor.storage);
  return tensor;
}

void read_array(const Tree::Array& array, std::span<std::byte> out, const Runtime& runtime) {
  const JobScope scope(runtime);
  if (!array.unreadable.empty())
    fail_unsupported("{}", Message(array.unreadable, array.unreadable_wording));
  const Tensor tensor = view_with_records(array);
  const SourcePtr bytes = dense_bytes(tensor);
  if (out.size() != bytes->size())
    fail_usage("the tensor takes {} bytes, not {}", bytes->size(), out.size());
  const DataRead whole{bytes, 0, out};
  read_data({&whole, 1}, runtime);
  check_data(tensor.storage, Unread::read, runtime);
}

}  // namespace ckpt

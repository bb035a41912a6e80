#include "ckpt/tree.h"

#include <unordered_set>

#include "codecs/pickle_writer.h"
#include "io/workers.h"
#include "model/big_integer.h"
#include "model/bytes.h"
#include "model/limits.h"
#include "model/names.h"
#include "model/text.h"
#include "model/value_text.h"
#include "ops/integrity.h"
#include "sources/checksummed.h"

namespace ckpt {
namespace {

Checksums records_of(const Tree::Array& array) {
  Checksums records;
  for (const SourcePtr& each : array.records) {
    if (auto record = std::dynamic_pointer_cast<const ChecksummedSource>(each))
      records.push_back(std::move(record));
  }
  return records;
}

class GraphFromTree {
 public:
  explicit GraphFromTree(Graph& graph) : graph_(graph) {}

  Value add(const Tree& tree) {
    const DepthGuard guard(depth_);
    return std::visit(*this, tree.value);
  }

  Value operator()(Tree::None /*none*/) { return graph_.add_none(); }
  Value operator()(bool flag) { return graph_.add_bool(flag); }
  Value operator()(std::int64_t number) { return graph_.add_integer(number); }
  Value operator()(double number) { return graph_.add_real(number); }
  Value operator()(const std::string& text) { return graph_.add_text(text); }
  Value operator()(const Tree::Bytes& bytes) { return graph_.add_bytes(bytes.data); }
  Value operator()(const Tree::List& list) { return container(Kind::list, list.items); }
  Value operator()(const Tree::Tuple& tuple) { return container(Kind::tuple, tuple.items); }
  Value operator()(const Tree::Set& set) { return container(Kind::set, set.items); }

  Value operator()(const Tree::BigInteger& number) {
    const auto bytes = big_integer_from_decimal(number.decimal);
    if (!bytes) fail_usage("{} is not an integer", quote(number.decimal));
    return graph_.add_big_integer(*bytes);
  }

  Value operator()(const Tree::Array& array) {
    if (!array.unreadable.empty()) fail_unsupported("{}", array.unreadable);
    in_user_file({}, [&] { check_view(array.tensor); });
    Checksums records = records_of(array);
    checksums.insert(checksums.end(), records.begin(), records.end());
    return graph_.add_tensor({.view = array.tensor,
                              .parameter = array.parameter,
                              .requires_grad = array.parameter && !array.frozen,
                              .internal_name = array.internal_name,
                              .checksums = std::move(records)});
  }

  Value operator()(const Tree::Dict& dict) {
    if (dict.keys.size() != dict.values.size())
      fail_usage("a dict has {} keys and {} values", dict.keys.size(), dict.values.size());
    const Value result =
        graph_.add_container(Kind::dict, {}, dict.ordered ? Flavor::ordered : Flavor::plain);
    for (std::size_t i = 0; i < dict.keys.size(); ++i) {
      graph_.append(result, add(dict.keys[i]));
      graph_.append(result, add(dict.values[i]));
    }
    for (const Tree& metadata : dict.metadata) {
      const Value attributes = graph_.add_dict();
      graph_.insert(attributes, "_metadata", add(metadata));
      graph_.set_extras(result, {kAbsent, attributes});
    }
    return result;
  }

  Value operator()(const Tree::Object& object) {
    fail_unsupported("an object of class {} cannot be saved from a tree", quote(object.class_name));
  }

  Checksums checksums;

 private:
  Value container(Kind kind, const std::vector<Tree>& items) {
    const Value result = graph_.add_container(kind);
    for (const Tree& item : items) graph_.append(result, add(item));
    return result;
  }

  Graph& graph_;
  int depth_ = 0;
};

class TreeFromGraph {
 public:
  explicit TreeFromGraph(const Graph& graph)
      : graph_(graph), left_((graph.size() + limits::kNodeAllowance) * limits::kNamesPerNode) {}

  Tree convert(Value value) {
    const DepthGuard guard(depth_);
    if (left_-- == 0) fail(ErrorKind::limit, "shared values expand to too many copies");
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

  static Tree back_reference() { return {Tree::Object{"<cycle>", {}}}; }

 private:
  Tree::Array array(Value value) const {
    const TensorNode& node = graph_.tensor(value);
    const std::string unreadable =
        node.layout == Layout::dense ? ""
                                     : fmt::format("it is a {} tensor, which has no plain elements",
                                                   facts_of(graph_, value).layout);
    return {node.view,
            node.parameter,
            node.internal_name,
            unreadable,
            node.parameter && !node.requires_grad,
            {node.checksums.begin(), node.checksums.end()}};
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
      for (const Value item : graph_.items(value)) items.push_back(convert(item));
    }
    if (cycles_ == cycles_before) enclosing_.erase(value);
    return tree;
  }

  Tree::Dict dict(Value value) {
    Tree::Dict result;
    result.ordered = graph_.flavor(value) == Flavor::ordered;
    graph_.for_each_entry(value, [&](Value key, Value item) {
      result.keys.push_back(convert(key));
      result.values.push_back(convert(item));
    });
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
  std::uint64_t left_;
  std::uint64_t cycles_ = 0;
  std::unordered_set<Value> enclosing_;
  int depth_ = 0;
};

}  // namespace

Checkpoint from_tree(const Tree& tree) {
  Checkpoint checkpoint;
  Contents& contents = contents_of(checkpoint);
  GraphFromTree builder(contents.graph);
  contents.root = builder.add(tree);
  contents.checksums = std::move(builder.checksums);
  return checkpoint;
}

Tree to_tree(const Checkpoint& checkpoint) {
  const Contents& contents = contents_of(checkpoint);
  return in_file(contents.path, [&] {
    require_trustworthy(contents);
    return TreeFromGraph(contents.graph).convert(contents.root);
  });
}

Tree::Dict to_flat_tree(const Checkpoint& checkpoint) {
  const Contents& contents = contents_of(checkpoint);
  return in_file(contents.path, [&] {
    require_trustworthy(contents);
    TreeFromGraph converter(contents.graph);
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

void read_array(const Tree::Array& array, std::span<std::byte> out, const Runtime& runtime) {
  if (!array.unreadable.empty()) fail_unsupported("{}", array.unreadable);
  const SourcePtr bytes = dense_bytes(array.tensor);
  if (out.size() != bytes->size())
    fail_usage("the tensor takes {} bytes, not {}", bytes->size(), out.size());
  constexpr std::size_t kBlock = 4 * kMiB;
  parallel_for(runtime, divide_up(out.size(), kBlock), [&](std::size_t block, unsigned) {
    bytes->read(block * kBlock,
                out.subspan(block * kBlock, std::min(kBlock, out.size() - block * kBlock)));
  });
  for (const auto& record : records_of(array)) record->check(runtime);
}

}  // namespace ckpt

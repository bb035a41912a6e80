#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/big_integer.h"
#include "base/limits.h"
#include "base/text.h"
#include "checkpoint/tree_terms.h"
#include "codecs/numpy_objects.h"
#include "codecs/python_values.h"
#include "formats/common/annotations.h"
#include "formats/torch/rebuild.h"

namespace ckpt {
namespace {

using Making = Tree::Making;
using Origin = Tree::Origin;

class GraphFromTree {
 public:
  explicit GraphFromTree(Contents& contents) : contents_(contents), graph_(contents.graph) {}

  void build(const Tree& root) {
    contents_.root = add(root);
    // As a reader would, so that the checkpoint equals its file and a manifest fits both.
    if (has_calls_) {
      lift_python_values(graph_);
      lift_numpy_values(graph_);
      lift_torch_values(contents_, [](const StorageId&) -> StoredBytes {
        fail_unsupported("an object refers to a storage of another file");
      });
    }
    for (const auto& [value, origin] : origins_) {
      const DictExtras extras = graph_.is(value, Kind::dict) ? graph_.extras(value) : DictExtras{};
      for (const Value each : {value, extras.constructor, extras.attributes}) {
        if (each != kAbsent) graph_.set_origin(each, counterpart<Framework>(kOrigins, origin));
      }
    }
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
    const Value tensor = begun(
        graph_.add_tensor({.view = view_with_records(array),
                           .parameter = array.parameter,
                           .requires_grad = array.parameter ? !array.frozen : array.requires_grad,
                           .internal_name = array.internal_name}));
    graph_.tensor(tensor).annotations.set(kBareArray, array.bare);
    graph_.tensor(tensor).annotations.set(kKeepStrides, array.keep_strides);
    for (const Tree& subclass : array.subclass) graph_.tensor(tensor).subclass = add(subclass);
    for (const Tree& attributes : array.attributes)
      graph_.tensor(tensor).attributes = add(attributes);
    return tensor;
  }

  Value operator()(const Tree::Dict& dict) {
    if (dict.keys.size() != dict.values.size())
      fail_usage("a dict has {} keys and {} values", dict.keys.size(), dict.values.size());
    const Value result =
        begun(graph_.add_container(Kind::dict, {}, dict.ordered ? Flavor::ordered : Flavor::plain));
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
    if (object.making == Making::unknown) {
      fail_unsupported("an object of class {} cannot be saved from a tree without its parts",
                       quote(object.class_name));
    }
    return object.making == Making::name ? symbol(object.parts) : call(object);
  }

 private:
  Value add(const Tree& tree) {
    const DepthGuard guard(depth_);
    if (tree.id != 0) {
      const auto [known, is_new] = by_id_.try_emplace(tree.id, kAbsent);
      if (!is_new && known->second == kAbsent)
        fail_unsupported("an object is among the arguments that it is made from");
      if (!is_new) return known->second;
    }
    const std::uint32_t outer = std::exchange(id_, tree.id);
    const Value value = begun(std::visit(*this, tree.value));
    id_ = outer;
    if (tree.origin != Origin::none) origins_.emplace_back(value, tree.origin);
    return value;
  }

  // From here on, the parts of the current tree can refer back to it.
  Value begun(Value value) {
    if (id_ != 0) by_id_[id_] = value;
    return value;
  }

  Value symbol(const std::vector<Tree>& parts) {
    const auto text = [&](std::size_t index) {
      const auto* part =
          parts.size() == 2 ? std::get_if<std::string>(&parts[index].value) : nullptr;
      if (part == nullptr) fail_usage("the parts of a name are its module and the rest, as text");
      return std::string_view(*part);
    };
    return graph_.add_symbol(text(0), text(1));
  }

  Value call(const Tree::Object& object) {
    if (object.parts.size() != kCallParts) fail_usage("a call has {} parts", kCallParts);
    const auto part = [&](Part which, std::initializer_list<Kind> kinds, bool needed = false) {
      const Value value = add(object.parts[static_cast<std::size_t>(which)]);
      if (!needed && graph_.is(value, Kind::none)) return kAbsent;
      if (kinds.size() > 0 && std::ranges::find(kinds, graph_.kind(value)) == kinds.end())
        fail_usage("a part of an object of class {} is of the wrong type",
                   quote(object.class_name));
      return value;
    };
    has_calls_ = true;
    // Lifting expects these to be older than their call.
    const Value callable = part(Part::callable, {Kind::symbol, Kind::object}, true);
    const Value arguments = part(Part::arguments, {Kind::tuple}, true);
    const Value keywords = part(Part::keywords, {Kind::dict});
    if (keywords != kAbsent && object.making != Making::new_object)
      fail_usage("a pickle gives keywords only to a new object");
    const Value result =
        begun(graph_.add_object(counterpart<Flavor>(kCalls, object.making), callable, arguments));
    graph_.set_part(result, Part::keywords, keywords);
    graph_.set_part(result, Part::state, part(Part::state, {}));
    graph_.set_part(result, Part::list_items, part(Part::list_items, {Kind::list}));
    graph_.set_part(result, Part::dict_items, part(Part::dict_items, {Kind::dict}));
    return result;
  }

  Value container(Kind kind, const std::vector<Tree>& items) {
    const Value result = begun(graph_.add_container(kind));
    for (const Tree& item : items) graph_.append(result, add(item));
    return result;
  }

  Contents& contents_;
  Graph& graph_;
  std::unordered_map<std::uint32_t, Value> by_id_;
  std::vector<std::pair<Value, Origin>> origins_;
  std::uint32_t id_ = 0;
  bool has_calls_ = false;
  int depth_ = 0;
};

}  // namespace

Checkpoint from_tree(const Tree& tree) {
  Checkpoint checkpoint;
  GraphFromTree(contents_of(checkpoint)).build(tree);
  return checkpoint;
}

}  // namespace ckpt

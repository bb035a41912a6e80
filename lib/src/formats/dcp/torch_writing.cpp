#include <map>
#include <unordered_set>

#include "base/text.h"
#include "formats/common/rank_pieces.h"
#include "formats/dcp/megatron.h"
#include "formats/dcp/torch_files.h"
#include "formats/dcp/writing.h"
#include "formats/torch/writing.h"
#include "model/facts/traits.h"
#include "model/facts/typed_keys.h"
#include "model/value_text.h"

namespace ckpt {
namespace {

// The entries of a dict, or of a subclass that has nothing more; otherwise `kAbsent`.
Value entries_of_mapping(const Graph& graph, Value value) {
  if (!graph.is(value, Kind::object)) return graph.is(value, Kind::dict) ? value : kAbsent;
  for (const Part part : {Part::arguments, Part::keywords, Part::list_items, Part::state}) {
    const Value held = graph.part(value, part);
    if (held == kAbsent) continue;
    if (!graph.items(held).empty() || !(graph.is_sequence(held) || graph.is(held, Kind::dict)))
      return kAbsent;
  }
  return graph.part(value, Part::dict_items);
}

// The rule of torch's `traverse_state_dict`: every mapping, and a list that leads through lists to
// a mapping or a tensor. Never a tuple.
bool torch_takes_apart(const Graph& graph, Value container) {
  if (!graph.is(container, Kind::list)) return entries_of_mapping(graph, container) != kAbsent;
  std::vector<Value> pending = {container};
  std::unordered_set<Value> seen;
  while (!pending.empty()) {
    const std::span<const Value> items = graph.items(pending.back());
    pending.pop_back();
    for (const Value item : items) {
      if (is_torch_tensor(graph, item) || entries_of_mapping(graph, item) != kAbsent) return true;
      if (graph.is(item, Kind::list) && seen.insert(item).second) pending.push_back(item);
    }
  }
  return false;
}

// As torch does, so that its `load` finds each value under the name that it asks for.
std::vector<DcpEntry> take_apart(const Contents& contents, const NameVisitor& on_taken_apart) {
  const Graph& graph = contents.graph;
  const Value root = contents.root;
  if (!is_leaf(graph, root) && !graph.is_sequence(root) &&
      entries_of_mapping(graph, root) == kAbsent) {
    fail_unsupported("torch-dcp holds a dict, but this is of type {}",
                     printable(type_name(graph, root)),
                     use({Option::state_dict, Option::tensors_only}, "to take its weights"));
  }
  if (!is_leaf(graph, root) || graph.is(root, Kind::dict)) on_taken_apart("", root);
  return entries_of(contents, [&](const std::string& name, Value container) {
    if (is_megatron_object(name) || !torch_takes_apart(graph, container)) return true;
    on_taken_apart(name, container);
    return false;
  });
}

/// What only names and elements cannot tell.
class FlatteningLosses {
 public:
  explicit FlatteningLosses(const Graph& graph) : graph_(graph) {}

  bool any() const { return any_; }

  void add(const std::string& name, Value owner) {
    graph_.for_each_entry(entries_of_mapping(graph_, owner), [&](Value key, Value) {
      if (is_positional_key(graph_, key)) {
        fail_unsupported("torch-dcp has only names, and {} has a key of type {}",
                         quote(name.empty() ? "(the top)" : name), type_name(graph_, key),
                         use({Option::tensors_only, Option::exclude}));
      }
      if (!is_typed_key(graph_, key)) return;
      keys_.add(Trait::key, (name.empty() ? name : name + '.') + key_label(graph_, key, 0));
      any_ = true;
    });
    for_each_trait(graph_, owner, [&](Trait trait, std::string_view suffix, Value) {
      // A subclass of dict equals a plain one.
      if (trait != Trait::object_class) attributes_.add(trait, name + std::string(suffix));
      any_ = true;
    });
  }

  void warn(std::vector<Warning>& warnings) const {
    keys_.warn(warnings, "keys-lost", [](std::string_view what) {
      return fmt::format("torch-dcp has only names, so {} become text", what);
    });
    attributes_.warn(warnings, "attributes-lost", [](std::string_view what) {
      return fmt::format("torch-dcp has no place for {}", what);
    });
  }

 private:
  const Graph& graph_;
  TraitTally keys_;
  TraitTally attributes_;
  bool any_ = false;
};

}  // namespace

std::optional<Contents> adapt_to_torch_dcp(const Contents& contents, const WriteRequest& request) {
  const Graph& graph = contents.graph;
  require_no_rank_piece(contents, contents.root, "torch-dcp");
  FlatteningLosses losses(graph);
  const std::vector<DcpEntry> entries =
      take_apart(contents, [&](const std::string& name, Value each) { losses.add(name, each); });
  for (const DcpEntry& entry : entries) {
    if (is_torch_tensor(graph, entry.value) || graph.is(entry.value, Kind::dict))
      losses.add(entry.name, entry.value);
  }
  if (!losses.any()) return std::nullopt;
  losses.warn(request.warnings);
  Contents adapted = contents;
  Nest nest(adapted.graph);
  for (const DcpEntry& entry : entries) {
    if (is_torch_tensor(graph, entry.value)) {
      TensorNode& tensor = adapted.graph.tensor(entry.value);
      tensor.subclass = tensor.attributes = tensor.array_call = kAbsent;
    }
    nest.add(entry.path,
             graph.is(entry.value, Kind::dict) ? adapted.graph.add_dict() : entry.value);
  }
  adapted.root = nest.finish();
  return adapted;
}

std::vector<DcpEntry> torch_dcp_entries(const Contents& contents) {
  return take_apart(contents, [](const std::string&, Value) {});
}

OutputPlan write_torch_dcp(const Contents& contents, const WriteRequest& request) {
  const Graph& graph = contents.graph;
  const auto is_tensor = [&](Value value) { return is_torch_tensor(graph, value); };
  std::map<unsigned, TorchDataFile> files;
  std::vector<StoredItem> items;
  const auto store = [&](const DcpEntry& entry, const DcpPiece& piece) {
    TorchDataFile& file = files.try_emplace(piece.rank, piece.rank, request.runtime).first->second;
    items.push_back(is_tensor(entry.value)
                        ? file.add_piece(entry, graph.tensor(entry.value).view.shape, piece.offset,
                                         piece.elements)
                        : file.add_value(entry, graph));
  };
  {
    // These make room for the metadata.
    const std::vector<DcpEntry> entries = torch_dcp_entries(contents);
    items.reserve(entries.size());
    for_each_piece(contents, entries, is_tensor, request.options, store);
  }
  OutputPlan plan;
  for (auto& [rank, file] : files) {
    if (!file.is_empty()) plan.push_back(std::move(file).finish());
  }
  plan.push_back(plan_torch_metadata(items, request.runtime));
  return plan;
}

}  // namespace ckpt

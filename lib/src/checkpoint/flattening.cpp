#include "checkpoint/flattening.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "formats/common/rank_pieces.h"
#include "model/facts/traits.h"
#include "model/flatten.h"

namespace ckpt {
namespace {

bool goes_with_leaves(Trait trait) {
  return trait == Trait::none || trait == Trait::tensor_attributes || trait == Trait::array_class ||
         trait == Trait::attachment || trait == Trait::code;
}

void warn_of_lost_traits(Contents& contents, const std::vector<Named>& entries, Keeping keeping,
                         const Message& step) {
  const Graph& graph = contents.graph;
  const bool root_stays = is_flat_dict(graph, contents.root);
  const auto is_lost = [&](Trait trait, Value owner) {
    if (goes_with_leaves(trait) || trait == Trait::reference) return false;
    if (keeping == Keeping::every_leaf && is_leaf(graph, owner)) return false;
    if (keeping == Keeping::tensors && trait == Trait::object_class)
      return graph.is(graph.part(owner, Part::callable), Kind::object);
    return !(root_stays && owner == contents.root);
  };
  if (!any_trait(contents, is_lost)) return;

  std::unordered_set<Value> kept;
  std::vector<std::string_view> names;
  for (const Named& entry : entries) {
    kept.insert(entry.value);
    names.push_back(entry.name);
  }
  std::sort(names.begin(), names.end());
  // Where plain values are not wanted, it is the tensors that matter, and the keys above them.
  const auto matters = [&](std::string_view name, const Fact& fact) {
    if (keeping == Keeping::every_leaf) return true;
    if (graph.is(fact.value, Kind::tensor) && !kept.contains(fact.value)) return true;
    if (fact.trait != Trait::key) return false;
    const std::string_view entry = name.substr(0, name.rfind("#key"));
    const auto below = std::lower_bound(names.begin(), names.end(), entry);
    return below != names.end() && below->starts_with(entry);
  };
  TraitTally lost;
  for_each_fact(contents, [&](const std::string& name, const Fact& fact) {
    if (is_lost(fact.trait, fact.owner) && matters(name, fact)) lost.add(fact.trait, name);
  });
  lost.warn(contents.warnings, "flattening-loses", [&](std::string_view what) {
    return say("{} flattens the checkpoint, which leaves out {}", step, what);
  });
}

}  // namespace

void leave_file_traits(Contents& contents) {
  warn_of_attachments_left(contents, contents.warnings);
  contents.attachments = contents.code = kAbsent;
}

void flatten_contents(Contents& contents, const std::vector<Named>& entries, Keeping keeping,
                      const Message& step) {
  require_no_rank_piece(contents, contents.root, step);
  const Value flat = add_flat_dict(contents.graph, entries, contents.root, step);
  warn_of_lost_traits(contents, entries, keeping, step);
  contents.just_weights |=
      keeping == Keeping::tensors || !is_flat_dict(contents.graph, contents.root);
  contents.root = flat;
}

}  // namespace ckpt

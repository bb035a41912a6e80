#include "formats/common/kept_traits.h"

#include <algorithm>

#include "base/error.h"
#include "codecs/numpy_types.h"
#include "codecs/pickle_writer.h"
#include "formats/common/annotations.h"
#include "formats/registry.h"
#include "model/facts/key_table.h"
#include "model/flatten.h"

namespace ckpt {
namespace {

void drop_trait(Graph& graph, Trait trait, Value owner) {
  if (trait == Trait::tensor_attributes) {
    graph.tensor(owner).subclass = graph.tensor(owner).attributes = kAbsent;
  } else if (trait == Trait::array_class) {
    graph.tensor(owner).array_call = kAbsent;
  } else if (trait == Trait::dict_attributes) {
    DictExtras extras = graph.extras(owner);
    const Value metadata = graph.find(extras.attributes, "_metadata");
    extras.attributes = metadata == kAbsent ? kAbsent : graph.add_dict();
    if (metadata != kAbsent) graph.insert(extras.attributes, "_metadata", metadata);
    graph.set_extras(owner, extras);
  } else if (trait == Trait::key_type && is_key_table(graph, owner)) {
    graph.for_each_entry(owner, [&](Value key, Value) { set_type_of_key(graph, key, kAbsent); });
  }
}

}  // namespace

bool keeps_trait(const Format& format, const Graph& graph, Trait trait, Value owner) {
  const Structure structure = format.abilities.structure;
  const bool objects = structure == Structure::python_objects;
  switch (trait) {
    case Trait::key: return structure >= Structure::plain_values;
    case Trait::tensor_attributes: return format.framework == Framework::torch;
    case Trait::dict_attributes:
      return objects && keeps_dict_attributes(graph, owner, format.framework);
    case Trait::array_class:
      return objects && graph.tensor(owner).has(kBareArray) &&
             is_numpy_dtype(graph.tensor(owner).view.dtype) &&
             is_native_to(graph.origin(graph.tensor(owner).array_call), format.framework);
    case Trait::attachment: return objects && format.abilities.keeps_attachments;
    case Trait::code: return false;
    case Trait::key_type: return format.abilities.holds_key_table;
    case Trait::object_class:
    case Trait::reference:
    case Trait::set_member: return objects;
    case Trait::none: break;
  }
  return true;
}

bool could_have_trait(const Contents& other, const Graph& graph, Trait trait, Value owner) {
  if (trait == Trait::none) return true;
  if (trait == Trait::key_type) return key_table_of(other) != kAbsent;
  if (other.just_weights) return false;
  if (trait == Trait::code) return other.code != kAbsent;
  if (other.format.empty()) return true;
  const Format& format = format_named(other.format);
  if (format.write == nullptr) return false;
  if (format.abilities.rebuilds_dicts &&
      (trait == Trait::key || trait == Trait::dict_attributes || trait == Trait::tensor_attributes))
    return false;
  const auto wider = format.wider_variant != nullptr ? format.wider_variant(other) : std::nullopt;
  return keeps_trait(wider ? *wider : format, graph, trait, owner);
}

bool is_unwanted_array(const Contents& contents, Value leaf, const Format& format) {
  const std::vector<Layout>& layouts = format.abilities.layouts;
  return contents.just_weights && contents.graph.is(leaf, Kind::tensor) &&
         contents.graph.tensor(leaf).layout == Layout::numpy_raw &&
         std::find(layouts.begin(), layouts.end(), Layout::numpy_raw) == layouts.end();
}

bool loses_traits(const Contents& contents, const Format& format) {
  return any_trait(contents, [&](Trait trait, Value owner) {
    return !keeps_trait(format, contents.graph, trait, owner);
  });
}

void drop_lost_traits(Contents& contents, const Format& format, std::vector<Warning>& warnings) {
  Graph& graph = contents.graph;
  const auto is_lost = [&](Trait trait, Value owner) {
    return !keeps_trait(format, graph, trait, owner);
  };
  if (is_lost(Trait::attachment, kAbsent)) {
    warn_of_attachments_left(contents, warnings);
    contents.attachments = kAbsent;
  }
  contents.code = kAbsent;

  TraitTally attributes;
  TraitTally keys;
  for_each_fact(contents, [&](const std::string& name, const Fact& fact) {
    if (is_lost(fact.trait, fact.owner))
      (fact.trait == Trait::key ? keys : attributes).add(fact.trait, name);
  });
  const auto word = [&](std::string_view what) {
    return fmt::format("{} has no place for {}", format.name, what);
  };
  attributes.warn(warnings, "attributes-lost", word);
  keys.warn(warnings, "keys-lost", word);

  std::vector<std::pair<Trait, Value>> lost;
  any_trait(contents, [&](Trait trait, Value owner) {
    if (is_lost(trait, owner)) lost.emplace_back(trait, owner);
    return false;
  });
  for (const auto& [trait, owner] : lost) drop_trait(graph, trait, owner);
  if (!is_lost(Trait::key, kAbsent)) return;
  without_key_table(contents, [&] {
    contents.root =
        add_flat_dict(graph, named_leaves(graph, contents.root), contents.root, format.name);
  });
}

}  // namespace ckpt

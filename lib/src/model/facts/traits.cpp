#include "model/facts/traits.h"

#include <algorithm>
#include <deque>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "base/text.h"
#include "model/facts/key_table.h"
#include "model/value_text.h"
#include "model/walker.h"

namespace ckpt {
namespace {

using TraitVisitor = std::function<void(Trait, std::string_view, Value)>;

std::string_view description_of(Trait trait) {
  switch (trait) {
    case Trait::key: return "dict keys that are not text";
    case Trait::object_class: return "classes of objects";
    case Trait::reference: return "references between values";
    case Trait::tensor_attributes: return "Python subclasses and attributes of tensors";
    case Trait::dict_attributes: return "Python attributes of dicts";
    case Trait::array_class: return "subclasses and attributes of NumPy arrays";
    case Trait::set_member: return "tensors inside sets";
    case Trait::attachment: return "further zip records";
    case Trait::code: return "TorchScript code";
    case Trait::key_type: return "the types of GGUF's keys";
    case Trait::none: break;
  }
  return "values";
}

void for_each_dict_trait(const Graph& graph, Value dict, const TraitVisitor& visit) {
  const std::span<const Value> items = graph.items(dict);
  for (std::size_t slot = 0; slot < items.size(); slot += 2) {
    if (is_positional_key(graph, items[slot]))
      visit(Trait::key, fmt::format(".#{}#key", slot / 2), items[slot]);
  }
  graph.for_each_entry(is_key_table(graph, dict) ? dict : kAbsent, [&](Value key, Value) {
    visit(Trait::key_type, fmt::format(".{}{}", graph.text(key), kKeyTypeSuffix),
          type_of_key(graph, key));
  });
  const Value attributes = graph.extras(dict).attributes;
  if (attributes == kAbsent) return;
  if (!graph.is(attributes, Kind::dict))
    return visit(Trait::dict_attributes, "#attributes", attributes);
  graph.for_each_entry(attributes, [&](Value key, Value value) {
    if (!graph.is_string(key, "_metadata"))
      visit(Trait::dict_attributes, "#attributes." + key_label(graph, key, 0), value);
  });
}

// A set is a leaf unless a tensor is directly in it.
void for_each_tensor_in_set(const Graph& graph, Value set, const TraitVisitor& visit) {
  std::vector<Value> pending = {set};
  std::unordered_set<Value> seen;
  std::size_t found = 0;
  while (!pending.empty()) {
    const std::span<const Value> items = graph.items(pending.back());
    pending.pop_back();
    for (const Value item : items) {
      if (graph.is(item, Kind::tensor))
        visit(Trait::set_member, fmt::format("#tensors.{}", found++), item);
      if (!graph.items(item).empty() && seen.insert(item).second) pending.push_back(item);
    }
  }
}

// Spells a small key that is made of plain values. False for any other, which is walked instead.
bool append_key_text(const Graph& graph, Value key, std::string& text) {
  constexpr std::size_t kLongest = 256;
  if (text.size() + graph.text(key).size() > kLongest || graph.is(key, Kind::tensor)) return false;
  const Kind kind = graph.kind(key);
  if (kind == Kind::object) {
    if (!is_leaf(graph, key) || !graph.is(graph.part(key, Part::callable), Kind::symbol))
      return false;
    text += printable(class_name(graph, key));
    return append_key_text(graph, graph.part(key, Part::arguments), text);
  }
  if (graph.items(key).empty()) return !(text += canonical_text(graph, key)).empty();
  if (kind == Kind::dict) return false;
  text += kind == Kind::set ? '{' : '(';
  const std::size_t start = text.size();
  std::vector<std::string> parts;
  for (const Value item : graph.items(key)) {
    const std::size_t part = text.size();
    if (!append_key_text(graph, item, text)) return false;
    parts.push_back(text.substr(part));
  }
  if (kind == Kind::set) std::sort(parts.begin(), parts.end());
  text.replace(start, std::string::npos, join(parts, ", ") + (kind == Kind::set ? '}' : ')'));
  return true;
}

std::optional<std::string> key_text(const Graph& graph, Value key) {
  std::string text;
  return append_key_text(graph, key, text) ? std::optional(text) : std::nullopt;
}

// The order of keys does not count, but that of a Sequential's layers is what it computes.
std::optional<std::string> order_of_layers(const Graph& graph, Value value) {
  if (!graph.is(value, Kind::object)) return std::nullopt;
  const Value type = graph.part(value, Part::callable);
  if (!graph.is(type, Kind::symbol) || !graph.symbol_name(type).ends_with("Sequential"))
    return std::nullopt;
  const Value layers = graph.find(graph.part(value, Part::state), "_modules");
  if (!graph.is(layers, Kind::dict)) return std::nullopt;
  std::vector<std::string> names;
  graph.for_each_entry(layers,
                       [&](Value key, Value) { names.push_back(key_label(graph, key, 0)); });
  return "in the order " + join(names, ", ");
}

/// Traits with parts of their own are walked last, so that they leave the usual names as they are.
class FactWalk {
 public:
  FactWalk(const Contents& contents, const FactVisitor& visit, KeyLabels labels)
      : contents_(contents), graph_(contents.graph), visit_(visit), labels_(labels) {}

  void run() {
    const WalkHooks hooks{
        .leaf = [&](const std::string& name, Value value) { visit_leaf(name, value); },
        .details = true};
    Walker walker = make_walker(hooks);
    walker.on_container = [&](const std::string& name, Value value) { add_traits(name, value); };
    if (graph_.is(contents_.root, Kind::dict) && is_leaf(graph_, contents_.root))
      add_traits("", contents_.root);
    walker.start(contents_.root);
    for (; !later_.empty(); later_.pop_front()) {
      place_ = later_.front().place;
      walker.resume(later_.front().name, later_.front().value);
    }
    visit_references();
    graph_.for_each_entry(contents_.attachments, [&](Value key, Value bytes) {
      visit_(fmt::format("#record.{}", graph_.text(key)), {bytes, Trait::attachment});
    });
    if (contents_.code != kAbsent) visit_("#code", {graph_.items(contents_.code)[0], Trait::code});
  }

 private:
  /// The outermost trait that the walk is in.
  struct Place {
    Trait trait = Trait::none;
    Value owner = kAbsent;
  };
  struct Placed {
    std::string name;
    Value value;
    Place place;
  };

  Walker make_walker(const WalkHooks& hooks) const {
    Walker walker(graph_, hooks);
    if (labels_ == KeyLabels::by_content) {
      walker.label_of_key = [this](Value key) {
        const auto text = key_text(graph_, key);
        return text ? "#" + *text : text;
      };
    }
    return walker;
  }

  Place within(Trait trait, Value owner) const {
    return place_.trait == Trait::none ? Place{trait, owner} : place_;
  }

  void visit_leaf(const std::string& name, Value value) {
    visit_(name, {value, place_.trait, place_.owner});
    if (!is_leaf(graph_, value)) {
      references_.push_back({name + "#target", value, within(Trait::reference, value)});
    } else if (graph_.kind(value) >= Kind::set) {
      add_traits(name, value);
    }
  }

  void add_traits(const std::string& name, Value owner) {
    if (const auto order = order_of_layers(graph_, owner)) {
      const Place place = within(Trait::object_class, owner);
      visit_(name + "#order", {kAbsent, place.trait, place.owner, *order});
    }
    std::optional<bool> may_go_below;
    for_each_trait(graph_, owner, [&](Trait trait, std::string_view suffix, Value value) {
      const Place place = within(trait, owner);
      if (name.empty() && suffix.starts_with('.')) suffix.remove_prefix(1);
      std::string full = name + std::string(suffix);
      if (const auto text = trait == Trait::key ? key_text(graph_, value) : std::nullopt) {
        if (labels_ == KeyLabels::by_position)
          visit_(full, {kAbsent, place.trait, place.owner, *text});
        return;
      }
      if (graph_.kind(value) <= Kind::bytes || graph_.is(value, Kind::symbol))
        return visit_(full, {value, place.trait, place.owner});
      // Traits can lead back to their owner.
      if (!may_go_below)
        may_go_below = gone_below_.insert(owner).second || place_.trait == Trait::none;
      if (*may_go_below) later_.push_back({std::move(full), value, place});
    });
  }

  // Each is told by the first name of what it leads to.
  void visit_references() {
    if (references_.empty()) return;
    std::unordered_map<Value, std::string> targets;
    for (const Placed& each : references_) targets[each.value];
    const WalkHooks hooks{.leaf = [](const std::string&, Value) {}};
    Walker walker = make_walker(hooks);
    walker.on_container = [&](const std::string& name, Value value) {
      const auto target = targets.find(value);
      if (target != targets.end() && target->second.empty())
        target->second = "a reference to " + (name.empty() ? "the top" : json_string(name));
    };
    walker.start(contents_.root);
    for (const Placed& each : references_)
      visit_(each.name, {kAbsent, each.place.trait, each.place.owner, targets[each.value]});
  }

  const Contents& contents_;
  const Graph& graph_;
  const FactVisitor& visit_;
  KeyLabels labels_;
  Place place_;
  std::deque<Placed> later_;
  std::vector<Placed> references_;
  std::unordered_set<Value> gone_below_;
};

}  // namespace

void for_each_trait(const Graph& graph, Value owner, const TraitVisitor& visit) {
  const auto visit_present = [&](Trait trait, std::string_view suffix, Value value) {
    if (value != kAbsent) visit(trait, suffix, value);
  };
  if (graph.is(owner, Kind::tensor)) {
    const TensorNode& tensor = graph.tensor(owner);
    visit_present(Trait::tensor_attributes, "#class", tensor.subclass);
    visit_present(Trait::tensor_attributes, "#attributes", tensor.attributes);
    visit_present(Trait::array_class, "#class", tensor.array_call);
  } else if (graph.is(owner, Kind::dict)) {
    for_each_dict_trait(graph, owner, visit);
  } else if (graph.is(owner, Kind::set) && is_leaf(graph, owner)) {
    for_each_tensor_in_set(graph, owner, visit);
  } else if (graph.is(owner, Kind::object)) {
    // A leaf is compared whole, and a class is all that there is to a symbol.
    const Value callable = graph.part(owner, Part::callable);
    if (!graph.is(callable, Kind::symbol) || !is_leaf(graph, owner))
      visit_present(Trait::object_class, "#class", callable);
  }
}

bool any_trait(const Contents& contents, const std::function<bool(Trait, Value)>& wanted) {
  bool found = (contents.attachments != kAbsent && wanted(Trait::attachment, kAbsent)) ||
               (contents.code != kAbsent && wanted(Trait::code, kAbsent));
  Value owner = kAbsent;
  const TraitVisitor ask = [&](Trait trait, std::string_view, Value) {
    found = found || wanted(trait, owner);
  };
  contents.graph.for_each_reachable(contents.root, [&](Value value) {
    if (!found) for_each_trait(contents.graph, owner = value, ask);
  });
  return found;
}

void for_each_fact(const Contents& contents, const FactVisitor& visit, KeyLabels labels) {
  in_file(contents.path, [&] { FactWalk(contents, visit, labels).run(); });
}

void TraitTally::add(Trait trait, const std::string& name) {
  constexpr std::uint64_t kMostNamed = 3;
  Places& places = places_[trait];
  if (places.count++ < kMostNamed) places.first.push_back(name);
}

void TraitTally::warn(std::vector<Warning>& warnings, std::string_view kind,
                      const std::function<Message(std::string_view)>& word) const {
  for (const auto& [trait, places] : places_) {
    const std::uint64_t more = places.count - places.first.size();
    warnings.push_back(
        make_warning(std::string(kind), places.first[0],
                     say("{}: {}{}", word(description_of(trait)), quote_some(places.first),
                         more > 0 ? fmt::format(" and {} more", more) : "")));
  }
}

}  // namespace ckpt

#include "formats/gguf/gathering.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/gguf/keys.h"
#include "model/facts/key_table.h"
#include "model/names.h"
#include "sources/basic.h"

namespace ckpt::gguf {
namespace {

constexpr std::string_view kKeysAside = "keys";

Value read_encoded(SourcePtr bytes, Graph& graph) {
  Cursor cursor(std::move(bytes));
  return read_keys(cursor, graph);
}

Value add_table(Graph& graph, const std::vector<Key>& keys) {
  const Value table = graph.add_dict();
  for (const Key& key : keys) {
    EncodedKeys encoded = encode_keys(graph, {key});
    const Value name = graph.add_text(key.name);
    set_type_of_key(graph, name, graph.add_string(key.type));
    // A number that its type rounds becomes what will be read back.
    const Value value =
        encoded.is_exact
            ? key.value
            : graph.items(read_encoded(memory_source(std::move(encoded.bytes)), graph))[1];
    graph.insert(table, name, value);
  }
  return table;
}

/// The entries at the top, but for the table.
struct Outside {
  std::vector<Named> keys;    ///< Without the prefix.
  std::vector<Value> others;  ///< Keys and values in turn.
};

// The dots in a key may be spelled as nested dicts.
void add_keys_below(const Graph& graph, const std::string& name, Value value, Outside& outside,
                    int& depth) {
  const DepthGuard guard(depth);
  bool nests = graph.is(value, Kind::dict) && !is_leaf(graph, value);
  graph.for_each_entry(nests ? value : kAbsent,
                       [&](Value key, Value) { nests = nests && graph.is(key, Kind::string); });
  if (!nests)
    return outside.keys.push_back({name.substr(std::min(kKeyPrefix.size(), name.size())), value});
  graph.for_each_entry(value, [&](Value key, Value item) {
    add_keys_below(graph, fmt::format("{}.{}", name, graph.text(key)), item, outside, depth);
  });
}

Outside sort_outside(const Contents& contents) {
  const Graph& graph = contents.graph;
  const Value table = key_table_of(contents);
  Outside outside;
  if (!graph.is(contents.root, Kind::dict)) return outside;
  graph.for_each_entry(contents.root, [&](Value key, Value value) {
    if (value == table) return;
    bool is_keys =
        graph.text(key).starts_with(kKeyPrefix) ||
        (graph.text(key) == kKeyTable && graph.is(value, Kind::dict) && !is_leaf(graph, value));
    // This walk also meets the limits on values that are shared.
    if (is_keys) {
      for_each_leaf(graph, value, [&](const std::string&, Value leaf) {
        is_keys = is_keys && !graph.is(leaf, Kind::tensor) && is_leaf(graph, leaf);
      });
    }
    int depth = 0;
    if (is_keys) return add_keys_below(graph, std::string(graph.text(key)), value, outside, depth);
    outside.others.insert(outside.others.end(), {key, value});
  });
  return outside;
}

// Makes one array of each run of keys `a.0`, `a.1` and so on. Returns whether there was any.
bool join_items(Graph& graph, std::vector<Named>& keys) {
  std::map<std::string, Value> left;
  for (const Named& key : keys) {
    if (!left.emplace(key.name, key.value).second) return false;  // That is refused later.
  }
  std::map<std::string, Named> arrays;  // By the names of their first items.
  for (const Named& key : keys) {
    const std::string array = without_suffix(key.name, ".0");
    if (array == key.name || left.contains(array)) continue;
    std::vector<Value> items;
    const auto next_item = [&] { return left.find(fmt::format("{}.{}", array, items.size())); };
    for (auto item = next_item(); item != left.end(); item = next_item())
      items.push_back(item->second);
    // Nothing else may lie below its name.
    const auto first = left.lower_bound(array + '.');
    const auto last = left.lower_bound(array + static_cast<char>('.' + 1));
    if (items.empty() || std::distance(first, last) != std::ssize(items)) continue;
    left.erase(first, last);
    arrays.emplace(key.name, Named{array, graph.add_container(Kind::list, items)});
  }
  for (Named& key : std::exchange(keys, {})) {
    if (arrays.contains(key.name)) keys.push_back(arrays.at(key.name));
    if (left.contains(key.name)) keys.push_back(std::move(key));
  }
  return !arrays.empty();
}

// Flax stores a list as a dict, and flattening leaves only the names of its items.
bool has_lost_its_lists(const Contents& contents) {
  return contents.came_from("flax") ||
         (!contents.came_from("gguf") && contents.graph.find(contents.root, kKeyTable) == kAbsent);
}

class Gatherer {
 public:
  explicit Gatherer(const Graph& graph) : graph_(graph) {}

  /// A key that is there already keeps its place, and its type unless this one has its own.
  void add(Key key) {
    const auto [position, is_new] = positions_.try_emplace(key.name, keys_.size());
    if (is_new) return keys_.push_back(std::move(key));
    keys_[position->second].value = key.value;
    if (!key.type.empty()) keys_[position->second].type = std::move(key.type);
  }

  void add_loose(const std::vector<Named>& loose) {
    std::map<std::string_view, int> uses;
    for (const Named& each : loose) {
      if (++uses[each.name] > 1) fail_key(each.name, "two values have that name");
      if (is_split_key(each.name)) fail_key(each.name, "only the parts of a set have that key");
      if (each.name.empty() || each.name.size() > kLongestName)
        fail_key(each.name, fmt::format("a key has from 1 to {} bytes", kLongestName));
      if (!each.name.ends_with(kKeyTypeSuffix)) add({each.name, each.value, {}});
    }
    for (const Named& each : loose) {
      if (each.name.ends_with(kKeyTypeSuffix)) set_type(each);
    }
    if (keys_.size() > kMostKeys) fail_unsupported("gguf cannot hold over {} keys", kMostKeys);
  }

  std::vector<Key> finish(bool may_round, std::vector<Warning>& warnings) && {
    std::vector<std::string> chosen;
    for (Key& key : keys_) {
      if (!key.type.empty()) continue;
      key.type = usual_type_for(graph_, key.value, may_round);
      if (key.type.empty())
        fail_key(key.name, "a key is a number, a bool, a string, or a list of one of these");
      if (key.type != "string" && key.type != "bool" && key.type != "[string]")
        chosen.push_back(fmt::format("{}{}{}={}", kKeyPrefix, key.name, kKeyTypeSuffix, key.type));
    }
    if (!chosen.empty()) {
      warnings.push_back(
          make_warning("key-type-chosen", chosen[0].substr(0, chosen[0].rfind(kKeyTypeSuffix)),
                       say("new keys get their types from their values: {}", quote_some(chosen),
                           with({{Option::set, "NAME#type=TYPE"}}, "chooses another"))));
    }
    return std::move(keys_);
  }

 private:
  [[noreturn]] static void fail_key(const std::string& name, std::string_view why) {
    fail_unsupported("gguf cannot hold {}: {}", quote(std::string(kKeyPrefix) + name), why,
                     use({Option::exclude, Option::tensors_only}, "to leave it out"));
  }

  void set_type(const Named& type) {
    const auto position = positions_.find(without_suffix(type.name, kKeyTypeSuffix));
    if (position == positions_.end()) fail_key(type.name, "there is no such key to have that type");
    if (!graph_.is(type.value, Kind::string) || graph_.text(type.value).empty())
      fail_key(type.name, "a type is a string such as uint32");
    keys_[position->second].type = graph_.text(type.value);
  }

  const Graph& graph_;
  std::vector<Key> keys_;
  std::map<std::string, std::size_t> positions_;
};

}  // namespace

void put_keys_aside(Contents& contents, Value table) {
  std::string bytes = encode_keys(contents.graph, keys_in(contents.graph, table)).bytes;
  contents.set_companion(
      {std::string(kKeysAside), "gguf", contents.path, memory_source(std::move(bytes))});
}

bool has_keys_aside(const Contents& contents) {
  return contents.companion(kKeysAside) != nullptr;
}

void forget_keys_aside(Contents& contents) {
  std::erase_if(contents.companions, [](const Companion& each) { return each.role == kKeysAside; });
}

std::optional<Contents> with_gathered_keys(const Contents& contents,
                                           std::vector<Warning>& warnings) {
  Outside outside = sort_outside(contents);
  const Value table = key_table_of(contents);
  if (outside.keys.empty() && !has_keys_aside(contents) &&
      encode_keys(contents.graph, keys_in(contents.graph, table)).is_exact)
    return std::nullopt;

  Contents gathered = contents;
  Graph& graph = gathered.graph;
  Gatherer gatherer(graph);
  const Companion* aside = contents.companion(kKeysAside);
  for (const Value each : {aside != nullptr ? read_encoded(aside->bytes, graph) : kAbsent, table}) {
    for (Key& key : keys_in(graph, each)) gatherer.add(std::move(key));
  }
  forget_keys_aside(gathered);
  // An array may hold arrays.
  constexpr int kDeepestJoined = 8;
  for (int level = 0; has_lost_its_lists(contents) && level < kDeepestJoined; ++level) {
    if (!join_items(graph, outside.keys)) break;
  }
  gatherer.add_loose(outside.keys);
  // What is added to a GGUF file was typed by the user, and has no source to be equal to.
  const std::vector<Key> keys = std::move(gatherer).finish(contents.came_from("gguf"), warnings);
  gathered.root = graph.add_copy(contents.root);
  graph.set_items(gathered.root, outside.others);
  set_key_table(gathered, add_table(graph, keys));
  return gathered;
}

}  // namespace ckpt::gguf

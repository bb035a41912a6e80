#include <unordered_set>

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/rewrite.h"
#include "checkpoint/set_value.h"
#include "codecs/json.h"
#include "formats/registry.h"
#include "model/glob.h"
#include "model/outsized.h"
#include "runtime/job.h"

namespace ckpt {

/// The keys of the dict at the top, for finding clashes while a checkpoint is built.
struct TopKeys {
  std::unordered_set<std::string> labels;
  const Value* of_items = nullptr;

  bool are_those_of(std::span<const Value> items) const {
    return of_items == items.data() && labels.size() == items.size() / 2;
  }
};

TopKeys& top_keys_of(Checkpoint& checkpoint) {
  if (!checkpoint.top_keys_) checkpoint.top_keys_ = std::make_unique<TopKeys>();
  return *checkpoint.top_keys_;
}

namespace {

void insert_at_top(Checkpoint& checkpoint, Value key, Value value) {
  Contents& contents = contents_of(checkpoint);
  TopKeys& keys = top_keys_of(checkpoint);
  Graph& graph = contents.graph;
  if (!graph.is(contents.root, Kind::dict))
    fail_usage("nothing can be added: the top of the checkpoint is not a dict");
  const std::span<const Value> items = graph.items(contents.root);
  // Rebuilt only if something else has changed the dict, so that adding many stays linear.
  if (!keys.are_those_of(items)) {
    keys.labels.clear();
    for (std::size_t slot = 0; slot < items.size(); slot += 2)
      keys.labels.insert(key_label(graph, items[slot], slot / 2));
  }
  const std::string label = key_label(graph, key, items.size() / 2);
  if (!keys.labels.insert(label).second)
    fail_usage("two names clash: {} is given twice", quote(label));
  graph.insert(contents.root, key, value);
  keys.of_items = graph.items(contents.root).data();
}

// False if the keys at the top rule it out, which spares a search of every name.
bool may_have_name(const Contents& contents, const TopKeys& keys, std::string_view name) {
  const std::span<const Value> items = contents.graph.items(contents.root);
  if (!keys.are_those_of(items)) return true;
  for (std::size_t end = name.find('.');; end = name.find('.', end + 1)) {
    if (keys.labels.contains(std::string(name.substr(0, end)))) return true;
    if (end == std::string_view::npos) return items.empty();
  }
}

}  // namespace

Contents& contents_of(Checkpoint& checkpoint) {
  return *checkpoint.contents_;
}

const Contents& contents_of(const Checkpoint& checkpoint) {
  return *checkpoint.contents_;
}

Checkpoint::Checkpoint() : contents_(std::make_unique<Contents>()) {
  contents_->root = contents_->graph.add_dict();
}

Checkpoint::Checkpoint(const Checkpoint& other)
    : contents_(std::make_unique<Contents>(*other.contents_)) {}
Checkpoint::Checkpoint(Checkpoint&& other) noexcept = default;
Checkpoint::~Checkpoint() = default;

Checkpoint& Checkpoint::operator=(Checkpoint other) noexcept {
  contents_.swap(other.contents_);
  top_keys_.swap(other.top_keys_);
  return *this;
}

const std::string& Checkpoint::format() const {
  return contents_->format;
}

const std::vector<Warning>& Checkpoint::warnings() const {
  return contents_->warnings;
}

void Checkpoint::add(std::string_view name, Tensor tensor) {
  in_tensor(name, [&] { check_view(tensor); });
  Graph& graph = contents_->graph;
  insert_at_top(*this, graph.add_text(name), graph.add_tensor({.view = std::move(tensor)}));
}

void Checkpoint::add(std::string_view name, const Checkpoint& nested) {
  if (&nested == this) return add(name, Checkpoint(nested));
  insert_at_top(*this, contents_->graph.add_text(name), contents_->absorb(*nested.contents_));
}

void Checkpoint::merge(const Checkpoint& other) {
  if (&other == this) return merge(Checkpoint(other));
  Graph& graph = contents_->graph;
  const Value root = contents_->absorb(*other.contents_);
  if (graph.is(root, Kind::dict)) {
    // The first part gives the dict its type and its `_metadata`.
    if (graph.is(contents_->root, Kind::dict) && graph.items(contents_->root).empty()) {
      contents_->root = root;
      return;
    }
    graph.for_each_entry(root, [&](Value key, Value value) { insert_at_top(*this, key, value); });
  } else if (graph.is_sequence(root)) {
    std::int64_t index = 0;
    for (const Value item : graph.items(root))
      insert_at_top(*this, graph.add_integer(index++), item);
  } else if (is_leaf(graph, root)) {
    insert_at_top(*this, graph.add_text(root_leaf_name(graph, root)), root);
  } else {
    throw Error(ErrorKind::usage,
                "its top is an object, which has no entries to merge; nest it with NAME=PATH",
                other.contents_->path);
  }
}

void set_value(Checkpoint& checkpoint, std::string_view name, Value value) {
  Contents& contents = contents_of(checkpoint);
  Graph& graph = contents.graph;
  const Value old = may_have_name(contents, top_keys_of(checkpoint), name)
                        ? find_named(graph, contents.root, name)
                        : kAbsent;
  if (old == kAbsent) return insert_at_top(checkpoint, graph.add_text(name), value);
  if (!named_tensors(graph, old).empty())
    fail_usage("{} is or holds a tensor, and only plain values can be set", quote(name));
  contents.root =
      rewrite(graph, contents.root, [&](const std::string& each, Value current, bool, Marks&) {
        return each == name ? value : current;
      });
}

void Checkpoint::set_json(std::string_view name, std::string_view json) {
  set_value(*this, name,
            in_user_file({}, [&] { return parse_users_json(contents_->graph, json); }));
}

Tensor Checkpoint::tensor(std::string_view name) const {
  const Graph& graph = contents_->graph;
  const Value value = find_named(graph, contents_->root, name);
  if (!graph.is(value, Kind::tensor))
    fail_usage("no tensor is named {}; {}", quote(name),
               nearest_names(graph, contents_->root, name));
  if (!graph.tensor(value).view.storage) fail_unsupported("{} has no dense data", quote(name));
  in_tensor(name, [&] { require_readable(graph.tensor(value)); });
  return graph.tensor(value).view;
}

Checkpoint open(const std::string& path, const OpenOptions& options) {
  const JobScope scope(Runtime{});
  Checkpoint checkpoint;
  contents_of(checkpoint) = read_contents(path, options);
  return checkpoint;
}

std::vector<FormatInfo> formats() {
  std::vector<FormatInfo> list;
  for (const Format& format : all_formats()) {
    list.push_back({std::string(format.name),
                    std::string(format.description),
                    {format.suffixes.begin(), format.suffixes.end()},
                    format.abilities.dtypes,
                    format.write != nullptr});
  }
  return list;
}

}  // namespace ckpt

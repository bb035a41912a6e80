// The steps that choose which values stay.
#include <algorithm>
#include <unordered_set>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/flattening.h"
#include "checkpoint/rewrite.h"
#include "formats/common/annotations.h"
#include "formats/common/rank_pieces.h"
#include "formats/gguf/gathering.h"
#include "model/facts/key_table.h"
#include "model/flatten.h"
#include "transform/edit.h"
#include "transform/object_walk.h"
#include "transform/quantized/selection.h"
#include "transform/steps.h"

namespace ckpt {
namespace {

[[noreturn]] void fail_empty_selection(const Message& cause) {
  fail_usage("the selection is empty: {}", cause);
}

// Bytes that a foreign object is made from, as an array of a dtype that we do not know is.
bool is_raw_data(const Graph& graph, Value leaf, bool in_object) {
  // Fewer would be a flag or a date.
  constexpr std::size_t kFewestBytes = 11;
  const auto is_data = [&](Value value) {
    return graph.is(value, Kind::bytes) && graph.text(value).size() >= kFewestBytes;
  };
  if (!graph.is(leaf, Kind::object)) return in_object && is_data(leaf);
  const std::span<const Value> arguments = graph.items(graph.part(leaf, Part::arguments));
  return std::any_of(arguments.begin(), arguments.end(), is_data);
}

void note_left_out(Contents& contents, Value selected, const quantized::Leaders& leaders) {
  std::unordered_set<std::string> kept;
  for (Named& tensor : named_tensors(contents.graph, selected)) kept.insert(std::move(tensor.name));
  for (Named& tensor : named_tensors(contents.graph, contents.root)) {
    if (kept.contains(tensor.name)) continue;
    const auto own = leaders.find(tensor.name);
    if (own != leaders.end() && own->second.stored_name == tensor.name &&
        own->second.plain_name != tensor.name)
      contents.left_out.push_back(own->second.plain_name);
    contents.left_out.push_back(std::move(tensor.name));
  }
}

// The parts of a quantized weight go by its two names. Each name is tried, so that every pattern
// finds its match.
bool is_chosen(GlobSet& globs, const std::string& name, const quantized::Leaders& leaders,
               bool excludes) {
  const bool by_own_name = globs.matches(name);
  const auto found = leaders.find(name);
  if (found == leaders.end()) return by_own_name;
  const quantized::Leader& leader = found->second;
  const bool by_stored_name = globs.matches(leader.stored_name);
  return globs.matches(leader.plain_name) || by_stored_name ||
         (by_own_name && excludes && leader.is_doubtful);
}

bool is_aimed_at_keys(const std::vector<std::string>& globs) {
  return std::ranges::any_of(globs,
                             [](const std::string& glob) { return glob.starts_with(kKeyTable); });
}

// A model needs its keys, and patterns for its tensors are not meant to take them away.
void look_after_keys(Transformation& job) {
  Graph& graph = job.contents.graph;
  const Value table = key_table_of(job.contents);
  if (table == kAbsent) return;
  GlobSet exclude(job.options.exclude);
  if (exclude.matches(kKeyTable)) return;
  std::vector<std::string> lost;
  const Rewriter drop = [&](const std::string& key, Value value, bool, Marks&) {
    std::string name = std::string(kKeyPrefix) + key;
    if (!exclude.matches(name)) return value;
    lost.push_back(std::move(name));
    return kAbsent;
  };
  const Value rest = exclude.empty() ? table : rewrite(graph, table, drop);
  if (!lost.empty() && !is_aimed_at_keys(job.options.exclude)) {
    job.contents.warn("keys-excluded", lost[0],
                      say("{} also matches keys: {}", Option::exclude, quote_some(lost)));
  }
  if (!job.options.include.empty() && !is_aimed_at_keys(job.options.include))
    gguf::put_keys_aside(job.contents, rest);
}

}  // namespace

void take_root(Transformation& job) {
  Contents& contents = job.contents;
  const std::string& name = job.options.root.value();
  leave_file_traits(contents);
  if (const Value found = find_named(contents.graph, contents.root, name); found != kAbsent) {
    contents.root = found;
    return;
  }
  // In a checkpoint that was flattened, the subtree is the names with that prefix.
  std::vector<Named> below;
  const std::string prefix = name + ".";
  for_each_leaf(contents.graph, contents.root, [&](const std::string& leaf_name, Value value) {
    if (leaf_name.starts_with(prefix)) below.push_back({leaf_name.substr(prefix.size()), value});
  });
  if (below.empty()) return job.report_unmatched({Option::root, name});
  require_no_rank_piece(contents, contents.root, Option::root);
  contents.root = add_flat_dict(contents.graph, below, kAbsent, Option::root);
}

void select_names(Transformation& job) {
  GlobSet include(job.options.include);
  GlobSet exclude(job.options.exclude);
  if (!include.empty()) leave_file_traits(job.contents);
  std::vector<std::string> attributes;
  const Graph& graph = job.contents.graph;
  const quantized::Leaders leaders = job.options.dequantize
                                         ? quantized::leaders_in(graph, job.contents.root)
                                         : quantized::Leaders();
  // Below what is excluded, names are only tried so that every pattern finds its match. That must
  // not cost the names of a value which many others share.
  std::uint64_t tries_left = 1'000'000;
  const Value root =
      rewrite(job.contents.graph, job.contents.root,
              [&](const std::string& name, Value value, bool leaf, Marks& marks) {
                marks.included |= is_chosen(include, name, leaders, false);
                if (is_chosen(exclude, name, leaders, true) &&
                    !std::exchange(marks.excluded, true) && marks.inside_kept_object)
                  attributes.push_back(name);
                marks.inside_kept_object |= marks.included && graph.is(value, Kind::object);
                if (marks.excluded && tries_left == 0) return kAbsent;
                if (marks.excluded) --tries_left;
                return leaf && (marks.excluded || !marks.included) ? kAbsent : value;
              },
              {.included = include.empty(),
               .inside_kept_object = include.empty() && graph.is(job.contents.root, Kind::object)});
  if (!attributes.empty() && !job.options.tensors_only) {
    job.contents.warn("object-changed", attributes[0],
                      say("{} takes {} out of a pickled object, whose class may need it",
                          Option::exclude, quote_some(attributes),
                          with({Option::state_dict}, "gives a module's weights as a dict")));
  }
  job.report_unmatched(Option::include, include);
  job.report_unmatched(Option::exclude, exclude);
  if (root == kAbsent)
    fail_empty_selection(say("{} and {} leave nothing", Option::include, Option::exclude));
  if (!job.options.adapters.empty()) note_left_out(job.contents, root, leaders);
  if (!job.options.casts.empty() && !job.options.dequantize)
    quantized::warn_of_scales_left_out(job.contents, root);
  look_after_keys(job);
  job.contents.root = root;
}

void keep_only_tensors(Transformation& job) {
  Contents& contents = job.contents;
  Graph& graph = contents.graph;
  std::vector<Named> tensors;
  std::vector<std::string> blobs;
  const auto sort_leaf = [&](const std::string& name, Value value, bool in_object) {
    if (graph.is(value, Kind::tensor)) return tensors.push_back({name, value});
    if (is_raw_data(graph, value, in_object)) blobs.push_back(name);
  };
  const std::uint64_t others = walk_into_objects(graph, contents.root, sort_leaf);
  if (tensors.empty() && others > 0)
    fail_empty_selection(say("{} finds no tensor", Option::tensors_only));
  leave_file_traits(contents);
  gguf::forget_keys_aside(contents);
  flatten_contents(contents, tensors, Keeping::tensors, Option::tensors_only);
  contents.dropped += others;
  if (!blobs.empty()) {
    contents.warn("raw-data-dropped", blobs[0],
                  say("{} leaves out raw bytes inside objects, which may be "
                      "weights that only their class can read: {}",
                      Option::tensors_only, quote_some(blobs)));
  }
  // What asked for plain arrays and storages was the structure around them.
  for (const Named& each : tensors) {
    TensorNode& tensor = graph.tensor(each.value);
    tensor.annotations.set(kBareArray, false);
    tensor.annotations.set(kBareStorage, false);
  }
}

void drop_tied_names(Transformation& job) {
  Contents& contents = job.contents;
  const std::vector<Named> tensors = named_tensors(contents.graph, contents.root);
  const std::vector<std::size_t> ties = first_ties(contents.graph, tensors);
  std::vector<Edit> edits;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (ties[i] == i) continue;
    edits.push_back({{i}, {}});
    job.decisions.push_back({tensors[i].name, "drop", "tied to " + tensors[ties[i]].name});
    // As the safetensors library records it.
    contents.metadata.emplace_back(tensors[i].name, tensors[ties[i]].name);
  }
  contents.dropped += edits.size();
  apply_edits(contents, tensors, std::move(edits), "dropping tied names");
}

}  // namespace ckpt

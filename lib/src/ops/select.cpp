// The steps that choose which values stay.
#include <utility>

#include "model/error.h"
#include "model/flatten.h"
#include "model/text.h"
#include "ops/rewrite.h"
#include "ops/steps.h"

namespace ckpt {
namespace {

[[noreturn]] void fail_empty_selection(std::string_view cause) {
  fail_usage("the selection is empty: {}", cause);
}

}  // namespace

void take_root(Transformation& job) {
  if (!job.options.root) return;
  Contents& contents = job.contents;
  const std::string& name = *job.options.root;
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
  if (below.empty()) return job.report_unmatched("--root", name);
  contents.root = add_flat_dict(contents.graph, below, kAbsent, "--root");
}

void select_names(Transformation& job) {
  GlobSet include(job.options.include);
  GlobSet exclude(job.options.exclude);
  if (include.empty() && exclude.empty()) return;
  std::vector<std::string> attributes;
  const Graph& graph = job.contents.graph;
  const Value root =
      rewrite(job.contents.graph, job.contents.root,
              [&](const std::string& name, Value value, bool leaf, Marks& marks) {
                marks.included |= include.matches(name);
                if (exclude.matches(name) && !std::exchange(marks.excluded, true) &&
                    marks.inside_kept_object)
                  attributes.push_back(name);
                marks.inside_kept_object |= marks.included && graph.is(value, Kind::object);
                return leaf && (marks.excluded || !marks.included) ? kAbsent : value;
              },
              {.included = include.empty(),
               .inside_kept_object = include.empty() && graph.is(job.contents.root, Kind::object)});
  if (!attributes.empty() && !job.options.tensors_only) {
    job.contents.warn("object-changed", attributes[0],
                      fmt::format("--exclude takes {} out of a pickled object, whose class may "
                                  "need it; --state-dict gives a module's weights as a dict",
                                  quote_some(attributes)));
  }
  job.report_unmatched("--include", include);
  job.report_unmatched("--exclude", exclude);
  if (root == kAbsent) fail_empty_selection("--include and --exclude leave nothing");
  job.contents.root = root;
}

void keep_only_tensors(Transformation& job) {
  if (!job.options.tensors_only) return;
  Contents& contents = job.contents;
  std::vector<Named> tensors;
  std::uint64_t others = 0;
  for_each_leaf(contents.graph, contents.root, [&](const std::string& name, Value value) {
    if (contents.graph.is(value, Kind::tensor)) {
      tensors.push_back({name, value});
    } else {
      ++others;
    }
  });
  if (tensors.empty() && others > 0) fail_empty_selection("--tensors-only finds no tensor");
  contents.root = add_flat_dict(contents.graph, tensors, contents.root, "--tensors-only");
  contents.dropped += others;
  // What asked for plain arrays was the structure around them.
  for (const Named& tensor : tensors) contents.graph.tensor(tensor.value).bare_array = false;
}

void drop_tied_names(Transformation& job) {
  if (!job.options.drop_tied) return;
  Contents& contents = job.contents;
  const std::vector<Named> tensors = named_tensors(contents.graph, contents.root);
  const std::vector<std::size_t> ties = first_ties(contents.graph, tensors);
  std::size_t next = 0;
  contents.root = rewrite(
      contents.graph, contents.root, [&](const std::string& name, Value value, bool, Marks&) {
        if (!contents.graph.is(value, Kind::tensor)) return value;
        const std::size_t index = next++;
        if (ties[index] == index) return value;
        ++contents.dropped;
        job.decisions.push_back({name, "drop", "tied to " + tensors[ties[index]].name});
        // As the safetensors library records it.
        contents.metadata.emplace_back(name, tensors[ties[index]].name);
        return kAbsent;
      });
}

}  // namespace ckpt

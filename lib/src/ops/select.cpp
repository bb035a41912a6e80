// The steps that choose which values stay.
#include <set>

#include "model/error.h"
#include "model/flatten.h"
#include "model/text.h"
#include "ops/rewrite.h"
#include "ops/steps.h"

namespace ckpt {
namespace {

bool is_script_module(const Graph& graph, Value value) {
  return graph.is(value, Kind::object) && graph.origin(value) == Framework::torchscript;
}

bool is_module(const Graph& graph, Value value) {
  return is_script_module(graph, value) ||
         (graph.is(value, Kind::object) && is_module_state(graph, graph.part(value, Part::state)));
}

/// Lists a module's tensors as its `state_dict()` would.
class StateCollector {
 public:
  explicit StateCollector(const Graph& graph) : graph_(graph) {}

  std::vector<Named> collect(Value module) && {
    add_module("", module);
    return std::move(entries_);
  }

 private:
  template <class Visit>
  void for_each_member(Value dict, const std::string& prefix, Visit&& visit) const {
    if (!graph_.is(dict, Kind::dict)) return;
    graph_.for_each_entry(dict, [&](Value key, Value value) {
      visit(prefix + key_label(graph_, key, 0), key, value);
    });
  }

  void add_module(const std::string& prefix, Value module) {
    if (!is_module(graph_, module) || !enclosing_.insert(module).second) return;
    const Value state = graph_.part(module, Part::state);
    is_script_module(graph_, module) ? add_script_members(prefix, state)
                                     : add_members(prefix, state);
    enclosing_.erase(module);
  }

  void add_members(const std::string& prefix, Value state) {
    std::set<std::string_view> transient;
    for (const Value name : graph_.items(graph_.find(state, "_non_persistent_buffers_set")))
      transient.insert(graph_.text(name));
    for (const std::string_view level : {"_parameters", "_buffers"}) {
      for_each_member(graph_.find(state, level), prefix,
                      [&](std::string name, Value key, Value value) {
                        if (graph_.is(value, Kind::tensor) && !transient.contains(graph_.text(key)))
                          entries_.push_back({std::move(name), value});
                      });
    }
    for_each_member(
        graph_.find(state, "_modules"), prefix,
        [&](const std::string& name, Value, Value child) { add_module(name + ".", child); });
  }

  void add_script_members(const std::string& prefix, Value state) {
    for_each_member(state, prefix, [&](const std::string& name, Value, Value value) {
      if (graph_.is(value, Kind::tensor) && graph_.tensor(value).script_state)
        entries_.push_back({name, value});
      if (name == "CONSTANTS") {
        for_each_member(value, name + ".", [&](std::string constant, Value, Value tensor) {
          entries_.push_back({std::move(constant), tensor});
        });
      }
      add_module(name + ".", value);
    });
  }

  const Graph& graph_;
  std::set<Value> enclosing_;
  std::vector<Named> entries_;
};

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

void take_state_dicts(Transformation& job) {
  if (!job.options.state_dict) return;
  Graph& graph = job.contents.graph;
  bool found = false;
  const Rewriter replace_module = [&](const std::string&, Value value, bool, Marks&) {
    if (!is_module(graph, value)) return value;
    found = true;
    const Value dict =
        add_flat_dict(graph, StateCollector(graph).collect(value), kAbsent, "--state-dict");
    graph.set_flavor(dict, Flavor::ordered);
    return dict;
  };
  // A module at the top has no name, so it goes into a list to get one.
  const Value wrapper = graph.add_container(Kind::list, std::span(&job.contents.root, 1));
  job.contents.root = graph.items(rewrite(graph, wrapper, replace_module))[0];
  if (!found)
    job.contents.warn("no-module", "", "--state-dict changes nothing: there is no pickled module");
}

void select_names(Transformation& job) {
  GlobSet include(job.options.include);
  GlobSet exclude(job.options.exclude);
  if (include.empty() && exclude.empty()) return;
  const Value root = rewrite(job.contents.graph, job.contents.root,
                             [&](const std::string& name, Value value, bool leaf, Marks& marks) {
                               marks.included |= include.matches(name);
                               marks.excluded |= exclude.matches(name);
                               return leaf && (marks.excluded || !marks.included) ? kAbsent : value;
                             },
                             {.included = include.empty()});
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

// What a pickled module's own `state_dict()` would give.
#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"
#include "checkpoint/flattening.h"
#include "checkpoint/rewrite.h"
#include "formats/common/annotations.h"
#include "formats/common/rank_pieces.h"
#include "model/flatten.h"
#include "model/value_text.h"
#include "model/walker.h"
#include "transform/steps.h"

namespace ckpt {
namespace {

bool is_script_module(const Graph& graph, Value value) {
  return graph.is(value, Kind::object) && graph.origin(value) == Framework::torchscript;
}

// Its attributes; `kAbsent` if it is no module.
Value module_state(const Graph& graph, Value value) {
  if (!graph.is(value, Kind::object)) return kAbsent;
  const Value state = graph.part(value, Part::state);
  if (is_script_module(graph, value) || is_module_state(graph, state)) return state;
  // StyleGAN pickles a module as a call on its source code and its state.
  const std::span<const Value> arguments = graph.items(graph.part(value, Part::arguments));
  const Value packed = arguments.size() == 1 ? graph.find(arguments[0], "state") : kAbsent;
  return is_module_state(graph, packed) ? packed : kAbsent;
}

bool is_module(const Graph& graph, Value value) {
  return is_script_module(graph, value) || module_state(graph, value) != kAbsent;
}

// What suggests that the module's own `state_dict()` gives more than its tensors; else empty.
std::string_view sign_of_extra_state(const Graph& graph, Value module, Value state) {
  const Value type = graph.part(module, Part::callable);
  const bool built_in =
      graph.is(type, Kind::symbol) && (graph.symbol_module(type).starts_with("torch.nn.") ||
                                       graph.symbol_module(type).starts_with("oneflow.nn."));
  // Its hook only records a version.
  const bool is_spectral_norm = graph.find(graph.find(state, "_buffers"), "weight_u") != kAbsent;
  std::string_view sign;
  graph.for_each_entry(state, [&](Value key, Value value) {
    const std::string_view name = graph.text(key);
    const bool filled = graph.is(value, Kind::dict) && !graph.items(value).empty();
    // Libraries keep tables of their own under private names.
    const bool own_table = !built_in && filled && !name.starts_with('_');
    if (name.find("extra_state") != std::string_view::npos ||
        (name == "_state_dict_hooks" && filled && !is_spectral_norm) || (sign.empty() && own_table))
      sign = name;
  });
  return sign;
}

[[noreturn]] void fail_own_state(std::string_view what) {
  fail_unsupported("{} cannot name the weights of {}, which its class stores in a way of its own",
                   Option::state_dict, quote(what),
                   with({Option::tensors_only}, "takes every tensor under its path"));
}

/// Lists a module's tensors as its `state_dict()` would.
class StateCollector {
 public:
  explicit StateCollector(const Graph& graph) : graph_(graph), budget_(graph) {}

  std::vector<Named> collect(Value module) {
    add_module("", module);
    return std::move(entries_);
  }

  /// The attributes from which `get_extra_state` or a hook may make further entries.
  const std::vector<std::string>& possible_extra_state() const { return extra_state_; }

 private:
  template <class Visit>
  void for_each_member(Value dict, const std::string& prefix, Visit&& visit) const {
    if (!graph_.is(dict, Kind::dict)) return;
    graph_.for_each_entry(dict, [&](Value key, Value value) {
      visit(prefix + key_label(graph_, key, 0), key, value);
    });
  }

  void add_module(const std::string& prefix, Value module) {
    if (!graph_.is(module, Kind::object)) return;
    const Value state = module_state(graph_, module);
    if (!graph_.is(state, Kind::dict)) {
      if (named_tensors(graph_, module).empty()) return;
      fail_own_state(prefix.empty() ? class_name(graph_, module)
                                    : prefix.substr(0, prefix.size() - 1));
    }
    if (!enclosing_.insert(module).second) return;
    const DepthGuard guard(depth_);
    budget_.spend(prefix, true);
    if (is_script_module(graph_, module)) {
      add_script_members(prefix, state);
    } else {
      if (const auto sign = sign_of_extra_state(graph_, module, state); !sign.empty())
        extra_state_.push_back(prefix + std::string(sign));
      add_members(prefix, state);
    }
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
      if (graph_.is(value, Kind::tensor) && graph_.tensor(value).has(kScriptState))
        entries_.push_back({name, value});
      if (name == "CONSTANTS") {
        for_each_member(value, name + ".", [&](const std::string& constant, Value, Value data) {
          for (const Named& tensor : named_tensors(graph_, data))
            entries_.push_back(
                {tensor.value == data ? constant : fmt::format("{}.{}", constant, tensor.name),
                 tensor.value});
        });
      }
      add_module(name + ".", value);
    });
  }

  const Graph& graph_;
  std::set<Value> enclosing_;
  std::vector<Named> entries_;
  std::vector<std::string> extra_state_;
  NameBudget budget_;
  int depth_ = 0;
};

// As a traced or compiled module is: its names are made by code that we do not run.
bool wraps_module(const Graph& graph, Value value) {
  if (!graph.is(value, Kind::object)) return false;
  const std::span<const Value> arguments = graph.items(graph.part(value, Part::arguments));
  return std::any_of(arguments.begin(), arguments.end(), [&](Value argument) {
    return is_module(graph, argument) || is_module_state(graph, argument);
  });
}

// Tensors that are plain attributes are no part of a state dict, but nothing goes unsaid.
void report_leftovers(Contents& contents, Value module, const std::vector<Named>& taken) {
  std::set<Value> kept;
  for (const Named& entry : taken) kept.insert(entry.value);
  std::vector<std::string> names;
  for (Named& tensor : named_tensors(contents.graph, module)) {
    if (kept.contains(tensor.value)) continue;
    if (contents.graph.tensor(tensor.value).layout == Layout::quantized)
      fail_own_state(tensor.name);
    names.push_back(std::move(tensor.name));
  }
  if (names.empty()) return;
  contents.dropped += names.size();
  contents.warn("not-in-state-dict", names[0],
                say("{} leaves out tensors that are neither parameters nor persistent buffers: {}",
                    Option::state_dict, quote_some(names)));
}

}  // namespace

void take_state_dicts(Transformation& job) {
  Graph& graph = job.contents.graph;
  bool found = false;
  const Rewriter replace_module = [&](const std::string&, Value value, bool, Marks&) {
    if (!is_module(graph, value)) {
      if (wraps_module(graph, value)) fail_own_state(class_name(graph, value));
      return value;
    }
    found = true;
    require_no_rank_piece(job.contents, value, Option::state_dict);
    StateCollector collector(graph);
    const std::vector<Named> entries = collector.collect(value);
    if (const auto& names = collector.possible_extra_state(); !names.empty()) {
      job.contents.warn("extra-state", names[0],
                        say("{} runs no get_extra_state() and no hook, so it "
                            "leaves out any _extra_state entry made from {}",
                            Option::state_dict, quote_some(names)));
    }
    report_leftovers(job.contents, value, entries);
    const Value dict = add_flat_dict(graph, entries, kAbsent, Option::state_dict);
    graph.set_flavor(dict, Flavor::ordered);
    return dict;
  };
  // A module at the top has no name, so it goes into a list to get one.
  const Value wrapper = graph.add_container(Kind::list, std::span(&job.contents.root, 1));
  job.contents.root = graph.items(rewrite(graph, wrapper, replace_module))[0];
  if (!found) {
    job.contents.warn("no-module", "",
                      say("{} changes nothing: there is no pickled module", Option::state_dict));
    return;
  }
  leave_file_traits(job.contents);
  job.contents.just_weights = true;
}

}  // namespace ckpt

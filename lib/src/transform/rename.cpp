#include <re2/re2.h>

#include <functional>
#include <memory>

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/flattening.h"
#include "codecs/pickle_writer.h"
#include "transform/steps.h"

namespace ckpt {
namespace {

struct Rule {
  Setting setting;
  std::function<bool(std::string& name)> apply;  // False if it does not match.
};

Rule regex_rule(const std::string& text) {
  const Setting shown(Option::rename, quote(text));
  const std::size_t equals = text.rfind('=');
  if (equals == std::string::npos) fail_usage("{} is not of the form REGEX=REPLACEMENT", shown);
  const auto regex = std::make_shared<const RE2>(text.substr(0, equals), RE2::Quiet);
  if (!regex->ok()) fail_usage("{}: bad regex: {}", shown, printable(regex->error()));
  const std::string replacement = text.substr(equals + 1);
  if (std::string problem; !regex->CheckRewriteString(replacement, &problem)) {
    fail_usage("{}: bad replacement: {}", shown, printable(problem));
  }
  return {{Option::rename, text},
          [=](std::string& name) { return RE2::GlobalReplace(&name, *regex, replacement) > 0; }};
}

std::vector<Rule> rules_of(const Transforms& options) {
  std::vector<Rule> rules;
  rules.reserve(options.strip_prefix.size() + 1 + options.rename.size());
  for (const std::string& prefix : options.strip_prefix) {
    rules.push_back({{Option::strip_prefix, prefix}, [&prefix](std::string& name) {
                       const bool matches = name.starts_with(prefix);
                       if (matches) name.erase(0, prefix.size());
                       return matches;
                     }});
  }
  if (const std::string& prefix = options.add_prefix; !prefix.empty()) {
    rules.push_back({{Option::add_prefix, prefix},
                     [&prefix](std::string& name) { return !name.insert(0, prefix).empty(); }});
  }
  for (const std::string& text : options.rename) rules.push_back(regex_rule(text));
  return rules;
}

}  // namespace

void rename_modules(Graph& graph, Value dict, const std::function<void(std::string&)>& rename) {
  if (!has_only_metadata(graph, dict)) return;
  const Value attributes = graph.add_copy(graph.extras(dict).attributes);
  const Value modules = graph.add_copy(graph.items(attributes)[1]);
  graph.set_item(attributes, 1, modules);
  graph.set_extras(dict, {graph.extras(dict).constructor, attributes});
  for (std::size_t slot = 0; slot < graph.items(modules).size(); slot += 2) {
    std::string prefix(graph.text(graph.items(modules)[slot]));
    if (!prefix.empty()) prefix += '.';
    rename(prefix);
    graph.set_item(modules, slot, graph.add_text(without_suffix(prefix, ".")));
  }
}

void rename_values(Transformation& job) {
  const std::vector<Rule> rules = rules_of(job.options);
  Graph& graph = job.contents.graph;
  std::vector<Named> entries = named_leaves(graph, job.contents.root);
  std::vector<bool> matched(rules.size());
  for (Named& entry : entries) {
    const std::string before = entry.name;
    for (std::size_t i = 0; i < rules.size(); ++i) {
      if (rules[i].apply(entry.name)) matched[i] = true;
    }
    if (entry.name == before) continue;
    if (entry.name.empty()) fail_usage("renaming leaves nothing of the name {}", quote(before));
    if (graph.is(entry.value, Kind::tensor))
      job.decisions.push_back({before, "rename", "to " + entry.name});
  }
  for (std::size_t i = 0; i < rules.size(); ++i) {
    if (!matched[i])
      job.report_unmatched(rules[i].setting,
                           i > 0 ? "none of the names that the rules before it left" : "nothing");
  }
  flatten_contents(job.contents, entries, Keeping::every_leaf, "renaming");
  rename_modules(graph, job.contents.root, [&](std::string& prefix) {
    for (const Rule& rule : rules) rule.apply(prefix);
  });
}

}  // namespace ckpt

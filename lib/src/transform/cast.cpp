#include "kernels/cast.h"

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/descriptions.h"
#include "model/value_text.h"
#include "runtime/rank_group.h"
#include "sources/elementwise.h"
#include "transform/edit.h"
#include "transform/quantized/selection.h"
#include "transform/steps.h"

namespace ckpt {
namespace {

void require_possible(const CastRule& rule) {
  if (can_cast(rule.from.value_or(rule.to), rule.to)) return;
  fail_usage("there is no cast {}to {}",
             rule.from ? fmt::format("from {} ", to_string(*rule.from)) : "", to_string(rule.to));
}

void report_unused(const Transformation& job, const CastRule& rule) {
  const std::string_view to = to_string(rule.to);
  if (!rule.glob.empty())
    return job.report_unmatched(
        {Option::cast, rule.glob},
        fmt::format("no tensor that it turns into {} (it never makes floats of integers)", to));
  job.report_unmatched_rule(
      rule.from ? Setting(Option::cast_dtype, fmt::format("{}={}", to_string(*rule.from), to))
                : Setting(Option::cast, std::string(to)));
}

// For each tensor, what the last rule that applies to it asks for.
std::vector<std::optional<DType>> targets_of(const Transformation& job,
                                             const std::vector<Named>& tensors) {
  const Graph& graph = job.contents.graph;
  const std::vector<CastRule>& rules = job.options.casts;
  std::vector<std::string> globs;
  for (const CastRule& rule : rules) {
    require_possible(rule);
    globs.push_back(rule.glob.empty() ? "*" : rule.glob);
  }
  for (const Named& tensor : tensors) {
    if (graph.tensor(tensor.value).layout == Layout::untyped)
      fail_usage("the dtype of {} is unknown", quote(tensor.name), describe_with_spec());
  }
  std::vector<std::optional<DType>> targets(tensors.size());
  std::vector<bool> used(rules.size());
  std::vector<bool> is_aimed_at(tensors.size());
  for_each_match(graph, job.contents.root, std::move(globs), [&](std::size_t i, std::size_t rule) {
    const TensorNode& tensor = graph.tensor(tensors[i].value);
    // Whoever asks for floats means the weights too, even those that are stored as integers.
    if (!rules[rule].from && is_inexact(rules[rule].to)) is_aimed_at[i] = true;
    if (tensor.layout == Layout::numpy_raw || tensor.layout == Layout::blocks ||
        !cast_applies(rules[rule], tensor.view.dtype))
      return;
    targets[i] = rules[rule].to;
    used[rule] = true;
    is_aimed_at[i] = true;
  });
  quantized::warn_of_cast(job.contents, tensors, is_aimed_at);
  for (std::size_t rule = 0; rule < rules.size(); ++rule) {
    if (!used[rule]) report_unused(job, rules[rule]);
  }
  return targets;
}

}  // namespace

bool cast_applies(const CastRule& rule, DType from) {
  if (rule.from) return from == *rule.from;
  // Counters and masks never become floats by accident, nor weights integers unless they are named.
  if (is_inexact(rule.to) || rule.glob.empty()) return family(from) == family(rule.to);
  return can_cast(from, rule.to);
}

void apply_casts(Transformation& job) {
  const Graph& graph = job.contents.graph;
  const std::vector<Named> tensors = named_tensors(graph, job.contents.root);
  const std::vector<std::optional<DType>> targets = targets_of(job, tensors);

  std::vector<Edit> edits;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const TensorNode& tensor = graph.tensor(tensors[i].value);
    const DType from = tensor.view.dtype;
    const DType to = targets[i].value_or(from);
    if (to == from) continue;
    if (tensor.layout != Layout::dense) {
      fail_unsupported(
          "{} is a {} tensor, which cannot be cast", quote(tensors[i].name),
          facts_of(graph, tensors[i].value).layout,
          Remedy{"leave it out with", {Option::exclude}, ""},
          Remedy{"as it is with",
                 {{Option::cast, quote(fmt::format("{}={}", tensors[i].name, to_string(from)))}},
                 ""});
    }
    edits.push_back(
        {{i},
         {{cast_tensor(tensor.view, to, {tensors[i].name, job.options.allow_overflow, true})}},
         std::string(to_string(to))});
    job.decisions.push_back(
        {tensors[i].name, "cast", fmt::format("from {} to {}", to_string(from), to_string(to))});
  }
  apply_edits(job.contents, tensors, std::move(edits), Option::cast);
}

void warn_of_zeroed(const Contents& contents, const Runtime& runtime,
                    std::vector<Warning>& warnings) {
  const Graph& graph = contents.graph;
  bool any = false;
  graph.for_each_node([&](Value value) {
    any = any || (graph.is(value, Kind::tensor) && cast_outcome(graph.tensor(value).view));
  });
  if (!any) return;
  const std::vector<Named> tensors = named_tensors(graph, contents.root);
  std::vector<CastOutcome> outcomes;
  outcomes.reserve(tensors.size());
  for (const Named& tensor : tensors)
    outcomes.push_back(cast_outcome(graph.tensor(tensor.value).view).value_or(CastOutcome::zeros));
  if (runtime.crew != nullptr) {
    for (const std::string& packed : runtime.crew->exchange("casts", pack(outcomes))) {
      const auto theirs = unpack<std::vector<CastOutcome>>(packed);
      for (std::size_t i = 0; i < outcomes.size(); ++i)
        outcomes[i] = std::max(outcomes[i], theirs.at(i));
    }
  }
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (outcomes[i] != CastOutcome::zeroed) continue;
    warnings.push_back(make_warning(
        "cast-to-zero", tensors[i].name,
        say("the cast leaves only zeros in {}, whose values are too small for {}",
            quote(tensors[i].name), to_string(graph.tensor(tensors[i].value).view.dtype),
            Remedy{"a last", {{Option::cast, "GLOB=DTYPE"}}, "gives it another dtype"})));
  }
}

}  // namespace ckpt

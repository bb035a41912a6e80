#include "kernels/cast.h"

#include <map>
#include <set>

#include "model/error.h"
#include "model/text.h"
#include "model/value_text.h"
#include "ops/rewrite.h"
#include "ops/steps.h"
#include "sources/elementwise.h"

namespace ckpt {
namespace {

bool applies(const CastRule& rule, DType from) {
  if (rule.from) return from == *rule.from;
  // Counters and masks never become floats by accident, nor weights integers unless they are named.
  if (is_inexact(rule.to) || rule.glob.empty()) return family(from) == family(rule.to);
  return can_cast(from, rule.to);
}

void require_possible(const CastRule& rule) {
  if (can_cast(rule.from.value_or(rule.to), rule.to)) return;
  fail_usage("there is no cast {}to {}",
             rule.from ? fmt::format("from {} ", to_string(*rule.from)) : "", to_string(rule.to));
}

void report_unused(const Transformation& job, const CastRule& rule,
                   const std::vector<Named>& tensors) {
  const std::string_view to = to_string(rule.to);
  if (!rule.glob.empty())
    return job.report_unmatched(
        "--cast", rule.glob,
        fmt::format("no tensor that it turns into {} (it never makes floats of integers)", to));
  std::set<std::string> present;
  for (const Named& tensor : tensors)
    present.emplace(to_string(job.contents.graph.tensor(tensor.value).view.dtype));
  const std::string text = rule.from ? fmt::format("--cast-dtype {}={}", to_string(*rule.from), to)
                                     : fmt::format("--cast {}", to);
  job.report_unmatched_rule(text, fmt::format("{} matches no tensor; the dtypes here are: {}", text,
                                              join({present.begin(), present.end()}, ", ")));
}

}  // namespace

void cast_tensors(Transformation& job) {
  if (job.options.casts.empty()) return;
  const Graph& graph = job.contents.graph;
  const std::vector<Named> tensors = named_tensors(graph, job.contents.root);
  std::vector<std::optional<DType>> targets(tensors.size());
  for (const CastRule& rule : job.options.casts) {
    require_possible(rule);
    const std::vector<bool> matched =
        match_tensors(graph, job.contents.root, rule.glob.empty() ? "*" : rule.glob);
    bool used = false;
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      const TensorNode& tensor = graph.tensor(tensors[i].value);
      if (tensor.layout == Layout::untyped)
        fail_usage("the dtype of {} is unknown; describe it with --spec FILE",
                   quote(tensors[i].name));
      if (!matched[i] || tensor.layout == Layout::numpy_raw || !applies(rule, tensor.view.dtype))
        continue;
      targets[i] = rule.to;
      used = true;
    }
    if (!used) report_unused(job, rule, tensors);
  }

  std::map<std::pair<std::string, DType>, Tensor>
      results;  // One for each view, so that ties survive.
  std::vector<std::optional<TensorNode>> replacements(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    TensorNode tensor = graph.tensor(tensors[i].value);
    const DType from = tensor.view.dtype;
    const DType to = targets[i].value_or(from);
    if (to == from) continue;
    if (tensor.layout != Layout::dense) {
      fail_unsupported(
          "{} is a {} tensor, which cannot be cast; leave it out with --exclude, or as it is with "
          "--cast {}",
          quote(tensors[i].name), facts_of(graph, tensors[i].value).layout,
          quote(fmt::format("{}={}", tensors[i].name, to_string(from))));
    }
    const auto [result, is_new] = results.try_emplace({view_key(tensor.view), to});
    if (is_new)
      result->second = cast_tensor(tensor.view, to, {tensors[i].name, job.options.allow_overflow});
    tensor.view = result->second;
    replacements[i] = std::move(tensor);
    job.decisions.push_back(
        {tensors[i].name, "cast", fmt::format("from {} to {}", to_string(from), to_string(to))});
  }
  replace_tensors(job.contents, tensors, std::move(replacements));
}

}  // namespace ckpt

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/rewrite.h"
#include "model/value_text.h"
#include "transform/porting/linear_evidence.h"
#include "transform/steps.h"

namespace ckpt {
namespace {

[[noreturn]] void fail_undecided(const std::vector<Decision>& open) {
  constexpr std::size_t kMostShown = 20;
  std::string message = "the preset cannot tell whether to transpose:";
  for (const Decision& each : std::span(open).first(std::min(open.size(), kMostShown))) {
    message += fmt::format("\n  - {}: {}", quote(each.name), each.reason);
  }
  if (open.size() > kMostShown)
    message += fmt::format("\n  - and {} more", open.size() - kMostShown);
  fail_usage(
      "{}\n  Settle it with --transpose GLOB (a Linear), --no-transpose GLOB (an Embedding), or "
      "--like REFERENCE.",
      message);
}

bool is_matrix(const TensorNode& tensor) {
  return tensor.view.shape.size() == 2;
}

TensorNode transposed_node(const Graph& graph, const Named& tensor) {
  TensorNode node = graph.tensor(tensor.value);
  if (node.layout != Layout::dense || !(is_numeric(node.view.dtype))) {
    const TensorFacts facts = facts_of(graph, tensor.value);
    fail_unsupported("{} cannot be transposed: it is {} {}; use --no-transpose", quote(tensor.name),
                     facts.layout, facts.dtype);
  }
  node.view = transposed(std::move(node.view));
  node.keep_strides = false;
  return node;
}

}  // namespace

void orient_weights(Transformation& job) {
  const Transforms& options = job.options;
  if (options.preset == Preset::unset && options.transpose.empty() && options.no_transpose.empty())
    return;
  Contents& contents = job.contents;
  contents.orientation_chosen = true;
  const std::vector<Named> tensors = named_tensors(contents.graph, contents.root);
  const auto chosen_by = [&](std::string_view flag, const std::vector<std::string>& globs) {
    std::vector<bool> chosen(tensors.size());
    std::vector<bool> used(globs.size());
    for_each_match(contents.graph, contents.root, globs, [&](std::size_t i, std::size_t glob) {
      if (is_matrix(contents.graph.tensor(tensors[i].value))) chosen[i] = used[glob] = true;
    });
    for (std::size_t glob = 0; glob < globs.size(); ++glob) {
      if (!used[glob]) job.report_unmatched(flag, globs[glob], "no 2-D tensor");
    }
    return chosen;
  };
  const std::vector<bool> forced = chosen_by("--transpose", options.transpose);
  const std::vector<bool> forbidden = chosen_by("--no-transpose", options.no_transpose);
  const bool porting = ports(options.preset);
  const LinearEvidence evidence(contents, tensors, options);

  std::vector<std::optional<TensorNode>> replacements(tensors.size());
  std::vector<Decision> open;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!is_matrix(contents.graph.tensor(tensors[i].value)) ||
        !(porting || forced[i] || forbidden[i]))
      continue;
    TransposeDecision decision = forbidden[i] ? TransposeDecision{false, "--no-transpose"}
                                 : forced[i]  ? TransposeDecision{true, "--transpose"}
                                              : evidence.judge(tensors[i]);
    const bool transpose = decision.transpose.value_or(false);
    (decision.transpose ? job.decisions : open)
        .push_back({tensors[i].name, transpose ? "transpose" : "keep", std::move(decision.reason)});
    if (transpose) replacements[i] = transposed_node(contents.graph, tensors[i]);
  }
  if (!open.empty()) fail_undecided(open);
  replace_tensors(contents, tensors, std::move(replacements));
}

}  // namespace ckpt

// Which matrices are transposed: by request, and for a preset by evidence.
#include "base/error.h"
#include "base/text.h"
#include "model/value_text.h"
#include "transform/edit.h"
#include "transform/porting/linear_evidence.h"
#include "transform/steps.h"

namespace ckpt {
namespace {

[[noreturn]] void fail_undecided(const std::vector<Decision>& open, bool has_reference) {
  constexpr std::size_t kMostShown = 20;
  Message message = "the preset cannot tell whether to transpose:";
  for (const Decision& each : std::span(open).first(std::min(open.size(), kMostShown)))
    message.add_item(say("{}: {}", quote(each.name), each.reason));
  if (open.size() > kMostShown) message.add_item(say("and {} more", open.size() - kMostShown));
  const Setting linear(Option::transpose, "GLOB");
  const Setting other(Option::no_transpose, "GLOB");
  message.add_line(has_reference
                       ? say("Settle it with {} (a Linear) or {} (an Embedding, or a layer that "
                             "lies the same way in both).",
                             linear, other)
                       : say("Settle it with {} (a Linear), {} (an Embedding), or {}.", linear,
                             other, Setting(Option::like, "REFERENCE")));
  fail_at(ErrorKind::usage, message);
}

bool is_matrix(const TensorNode& tensor) {
  return tensor.view.shape.size() == 2;
}

Tensor transposed_tensor(const Graph& graph, const Named& tensor) {
  const TensorNode& node = graph.tensor(tensor.value);
  if (node.layout == Layout::blocks) {
    fail_unsupported("{} cannot be transposed: it is in quantized blocks", quote(tensor.name),
                     use({{Option::dequantize, "DTYPE"}, Option::no_transpose}));
  }
  if (node.layout != Layout::dense || !(is_numeric(node.view.dtype))) {
    const TensorFacts facts = facts_of(graph, tensor.value);
    fail_unsupported("{} cannot be transposed: it is {} {}", quote(tensor.name), facts.layout,
                     facts.dtype, use({Option::no_transpose}));
  }
  return transposed(node.view);
}

Decision orientation_decision(const std::string& name, bool transpose, const Message& reason) {
  return {name, transpose ? "transpose" : "keep", reason.text(), reason.wording()};
}

Decision chosen_decision(const std::string& name, bool transpose) {
  return orientation_decision(name, transpose,
                              transpose ? Option::transpose : Option::no_transpose);
}

void transpose_those_at(Contents& contents, const std::vector<std::size_t>& positions) {
  contents.orientation_chosen = true;
  const std::vector<Named> tensors = named_tensors(contents.graph, contents.root);
  std::vector<Edit> edits;
  edits.reserve(positions.size());
  for (const std::size_t i : positions)
    edits.push_back({{i}, {{transposed_tensor(contents.graph, tensors[i])}}});
  apply_edits(contents, tensors, std::move(edits), Option::transpose);
}

}  // namespace

std::vector<std::optional<bool>> chosen_orientations(const Transformation& job,
                                                     const std::vector<Named>& tensors) {
  const Contents& contents = job.contents;
  std::vector<std::optional<bool>> chosen(tensors.size());
  const auto choose = [&](Option option, const std::vector<std::string>& globs) {
    std::vector<bool> used(globs.size());
    for_each_match(contents.graph, contents.root, globs, [&](std::size_t i, std::size_t glob) {
      if (!is_matrix(contents.graph.tensor(tensors[i].value))) return;
      chosen[i] = option == Option::transpose;
      used[glob] = true;
    });
    for (std::size_t glob = 0; glob < globs.size(); ++glob) {
      if (!used[glob]) job.report_unmatched({option, globs[glob]}, "no 2-D tensor");
    }
  };
  choose(Option::transpose, job.options.transpose);
  choose(Option::no_transpose, job.options.no_transpose);
  return chosen;
}

void orient_weights(Transformation& job) {
  const std::vector<Named> tensors = named_tensors(job.contents.graph, job.contents.root);
  std::vector<std::size_t> positions;
  std::size_t position = 0;
  for (const std::optional<bool>& chosen : chosen_orientations(job, tensors)) {
    if (chosen) job.decisions.push_back(chosen_decision(tensors[position].name, *chosen));
    if (chosen == true) positions.push_back(position);
    ++position;
  }
  transpose_those_at(job.contents, positions);
}

void plan_orientations(PortPlan& plan) {
  const LinearEvidence evidence(plan);
  for (Fate& fate : plan.fates) {
    if (!is_matrix(*fate.node) || fate.is_dropped()) continue;
    if (fate.chosen) fate.orientation = {fate.chosen, ""};
    if (fate.orientation) continue;
    fate.orientation = evidence.judge(fate);
    if (fate.doubt.text.empty()) fate.doubt = evidence.doubt_about(fate);
  }
}

void apply_orientations(const PortPlan& plan) {
  std::vector<std::size_t> positions;
  std::vector<Decision> open;
  for (const Fate& fate : plan.fates) {
    if (!fate.orientation || fate.is_dropped()) continue;
    (fate.orientation->transpose ? plan.job.decisions : open)
        .push_back(fate.chosen ? chosen_decision(fate.name, *fate.chosen)
                               : orientation_decision(fate.name, fate.is_transposed(),
                                                      fate.orientation->reason));
    if (fate.is_transposed()) positions.push_back(plan.position_of(fate));
  }
  if (!open.empty()) fail_undecided(open, plan.has_reference());
  transpose_those_at(plan.job.contents, positions);
}

}  // namespace ckpt

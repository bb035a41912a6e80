#include "base/error.h"
#include "base/text.h"
#include "model/value_text.h"
#include "transform/edit.h"
#include "transform/porting/linear_evidence.h"
#include "transform/steps.h"

namespace ckpt {
namespace {

[[noreturn]] void fail_undecided(const std::vector<Decision>& open) {
  constexpr std::size_t kMostShown = 20;
  Message message = "the preset cannot tell whether to transpose:";
  for (const Decision& each : std::span(open).first(std::min(open.size(), kMostShown)))
    message.add_item(say("{}: {}", quote(each.name), each.reason));
  if (open.size() > kMostShown) message.add_item(say("and {} more", open.size() - kMostShown));
  message.add_line(say("Settle it with {} (a Linear), {} (an Embedding), or {}.",
                       Setting(Option::transpose, "GLOB"), Setting(Option::no_transpose, "GLOB"),
                       Setting(Option::like, "REFERENCE")));
  fail_at(ErrorKind::usage, message);
}

bool is_matrix(const TensorNode& tensor) {
  return tensor.view.shape.size() == 2;
}

Tensor transposed_tensor(const Graph& graph, const Named& tensor) {
  const TensorNode& node = graph.tensor(tensor.value);
  if (node.layout != Layout::dense || !(is_numeric(node.view.dtype))) {
    const TensorFacts facts = facts_of(graph, tensor.value);
    fail_unsupported("{} cannot be transposed: it is {} {}", quote(tensor.name), facts.layout,
                     facts.dtype, use({Option::no_transpose}));
  }
  return transposed(node.view);
}

}  // namespace

void orient_weights(Transformation& job) {
  const Transforms& options = job.options;
  Contents& contents = job.contents;
  contents.orientation_chosen = true;
  const std::vector<Named> tensors = named_tensors(contents.graph, contents.root);
  const auto chosen_by = [&](Option option, const std::vector<std::string>& globs) {
    std::vector<bool> chosen(tensors.size());
    std::vector<bool> used(globs.size());
    for_each_match(contents.graph, contents.root, globs, [&](std::size_t i, std::size_t glob) {
      if (is_matrix(contents.graph.tensor(tensors[i].value))) chosen[i] = used[glob] = true;
    });
    for (std::size_t glob = 0; glob < globs.size(); ++glob) {
      if (!used[glob]) job.report_unmatched({option, globs[glob]}, "no 2-D tensor");
    }
    return chosen;
  };
  const std::vector<bool> forced = chosen_by(Option::transpose, options.transpose);
  const std::vector<bool> forbidden = chosen_by(Option::no_transpose, options.no_transpose);
  const bool porting = ports(options.preset);
  const LinearEvidence evidence(contents, tensors, options);

  std::vector<Edit> edits;
  std::vector<Decision> open;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!is_matrix(contents.graph.tensor(tensors[i].value)) ||
        !(porting || forced[i] || forbidden[i]))
      continue;
    const bool chosen = forced[i] || forbidden[i];
    const TransposeDecision decision =
        chosen ? TransposeDecision{!forbidden[i], ""} : evidence.judge(tensors[i]);
    const Message reason = forbidden[i] ? Message(Option::no_transpose)
                           : forced[i]  ? Message(Option::transpose)
                                        : Message(decision.reason);
    const bool transpose = decision.transpose.value_or(false);
    (decision.transpose ? job.decisions : open)
        .push_back(
            {tensors[i].name, transpose ? "transpose" : "keep", reason.text(), reason.wording()});
    if (transpose) edits.push_back({{i}, {{transposed_tensor(contents.graph, tensors[i])}}});
  }
  if (!open.empty()) fail_undecided(open);
  apply_edits(contents, tensors, std::move(edits), Option::transpose);
}

}  // namespace ckpt

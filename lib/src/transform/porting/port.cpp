// The step of a preset: it makes the plan, and carries it out.
#include "base/error.h"
#include "base/text.h"
#include "sources/concat.h"
#include "sources/views.h"
#include "transform/edit.h"
#include "transform/porting/plan.h"

namespace ckpt {
namespace {

// What Paddle called the tensor that it is made from does not fit it.
void forget_internal_name(TensorNode& tensor) {
  tensor.internal_name.clear();
}

/// Turns fates into edits, once the matrices lie the right way.
class Porter {
 public:
  explicit Porter(Transformation& job)
      : job_(job), tensors_(named_tensors(job.contents.graph, job.contents.root)) {}

  void carry_out(const std::vector<Fate>& fates) {
    std::vector<Edit> edits;
    for (std::size_t i = 0; i < fates.size(); ++i) {
      const Fate& fate = fates[i];
      if (fate.is_dropped()) {
        ++job_.contents.dropped;
        decide(fate.name, "drop", fate.why_dropped);
        edits.push_back({{i}, {}});
      } else if (!fate.pieces.empty()) {
        edits.push_back(cut(fate, i));
      } else if (!fate.joined.empty()) {
        if (fate.joined[0] == i) edits.push_back(put_together(fate));
      } else if (fate.target != fate.name || fate.new_shape || !fate.additions.empty()) {
        edits.push_back(move_over(fate, i));
      }
    }
    apply_edits(job_.contents, tensors_, std::move(edits), "the preset");
  }

 private:
  const Tensor& view_at(std::size_t position) const {
    return job_.contents.graph.tensor(tensors_[position].value).view;
  }

  void decide(std::string name, std::string action, std::string reason) {
    job_.decisions.push_back({std::move(name), std::move(action), std::move(reason)});
  }

  Edit cut(const Fate& fate, std::size_t position) {
    decide(fate.name, "split", "into " + join(fate.pieces, ", "));
    const Tensor& whole = view_at(position);
    const std::size_t axis = fate.is_transposed() ? 1 : 0;
    const std::int64_t size = whole.shape[axis] / std::ssize(fate.pieces);
    Edit edit{{position}, {}};
    edit.gives.reserve(fate.pieces.size());
    for (const std::string& name : fate.pieces) {
      edit.gives.push_back({slice_along(whole, axis, std::ssize(edit.gives) * size, size), name,
                            forget_internal_name});
    }
    return edit;
  }

  Edit put_together(const Fate& first) {
    std::vector<Tensor> parts;
    parts.reserve(first.joined.size());
    for (const std::size_t position : first.joined) {
      parts.push_back(view_at(position));
      decide(tensors_[position].name, "concat",
             fmt::format("part {} of {}", parts.size(), first.target));
    }
    return {first.joined, {{concatenate(parts, 0), first.target, forget_internal_name}}, "concat"};
  }

  Edit move_over(const Fate& fate, std::size_t position) {
    Edit edit{{position}, {{view_at(position)}}};
    if (fate.new_shape) {
      const std::string change = fmt::format("from {} to {}", format_shape(view_at(position).shape),
                                             format_shape(*fate.new_shape));
      decide(fate.name, "reshape", change);
      edit.gives[0].tensor = reshape(view_at(position), *fate.new_shape);
      if (fate.additions.empty()) edit.operation = "reshape " + change;
    }
    if (fate.target != fate.name) {
      decide(fate.name, "rename", "to " + fate.target);
      edit.gives[0].name = fate.target;
    }
    for (const Addition& added : fate.additions) {
      decide(added.name, "add", added.reason);
      NewTensor given{added.tensor.value_or(edit.gives[0].tensor), added.name};
      if (added.tensor) given.amend = [](TensorNode& node) { node = {.view = node.view}; };
      edit.gives.push_back(std::move(given));
    }
    return edit;
  }

  Transformation& job_;
  std::vector<Named> tensors_;
};

void plan_and_carry_out(Transformation& job) {
  PortPlan plan(job);
  warn_of_direction(plan);
  plan_attention(plan);
  plan_recurrent_layers(plan);
  plan_parametrizations(plan);
  plan_simple_layers(plan);
  plan_orientations(plan);
  plan_gains(plan);
  // Before any change, since these warnings may explain why the preset stops.
  warn_of_doubts(plan);
  apply_orientations(plan);
  Porter(job).carry_out(plan.fates);
  for (const Addition& added : plan.newcomers) {
    job.decisions.push_back({added.name, "add", added.reason});
    if (added.tensor) add_by_name(job.contents, added.name, *added.tensor);
  }
}

}  // namespace

void port_layers(Transformation& job) {
  for (const Named& tensor : named_tensors(job.contents.graph, job.contents.root)) {
    if (job.contents.graph.tensor(tensor.value).layout != Layout::blocks) continue;
    fail_unsupported("{} cannot port {}, which is in quantized blocks", Option::preset,
                     quote(tensor.name), use({{Option::dequantize, "DTYPE"}}));
  }
  plan_and_carry_out(job);
  if (job.options.like != nullptr) follow_reference_ties(job);
  job.contents.ported_to =
      job.options.preset == Preset::torch_to_paddle ? Framework::paddle : Framework::torch;
}

}  // namespace ckpt

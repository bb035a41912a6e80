// Replaces each quantized weight and its scales by one tensor.
#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "formats/registry.h"
#include "model/value_text.h"
#include "sources/elementwise.h"
#include "sources/quantized/block_types.h"
#include "transform/edit.h"
#include "transform/quantized/leftovers.h"
#include "transform/quantized/plain_values.h"
#include "transform/quantized/stored.h"

namespace ckpt::quantized {
namespace {

Plain plain_of(const Stored& stored) {
  if (!stored.weight.strangers.empty()) {
    fail_unsupported("{} may bear on its values, in a scheme that {} does not know",
                     quote(stored.tensors[stored.weight.strangers[0]].name), Option::dequantize,
                     Remedy{"if it does not, leave it out with", {Option::exclude}, ""});
  }
  switch (stored.weight.scheme) {
    case Scheme::torch: return plain_of_torch(stored);
    case Scheme::scaled: return plain_of_scaled(stored);
    case Scheme::packed: return plain_of_packed(stored);
    case Scheme::mx_blocks: return plain_of_mx_blocks(stored);
    case Scheme::qweight: return plain_of_qweight(stored);
    case Scheme::bnb_4bit: return plain_of_bnb_4bit(stored);
    default: return plain_of_bnb_8bit(stored);
  }
}

void make_dense(TensorNode& node) {
  node.layout = Layout::dense;
  node.details = kAbsent;
}

// Returns whether there are any.
bool dequantize_blocks(Transformation& job, DType dtype) {
  const Graph& graph = job.contents.graph;
  const std::vector<Named> tensors = named_tensors(graph, job.contents.root);
  std::vector<Edit> edits;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const auto& [name, value] = tensors[i];
    const BlockType* type = block_type_of(graph, value);
    if (type == nullptr) continue;
    const Tensor numbers = require_numbers(graph, value, name, Option::dequantize);
    edits.push_back(
        {{i},
         {{cast_tensor(numbers, dtype, {name, job.options.allow_overflow, true}), "", make_dense}},
         std::string(type->name)});
    job.decisions.push_back(
        {name, "dequantize", fmt::format("from {} blocks, to {}", type->name, to_string(dtype))});
  }
  const bool found = !edits.empty();
  apply_edits(job.contents, tensors, std::move(edits), Option::dequantize);
  return found;
}

class Dequantizer {
 public:
  Dequantizer(Transformation& job, DType dtype)
      : job_(job), graph_(job.contents.graph), dtype_(dtype) {}

  /// Returns whether it found anything quantized.
  bool run() {
    settings_ = take_settings(job_.contents);
    refuse_other_schemes(job_.contents, named_tensors(graph_, job_.contents.root));
    opened_ = open_packed_params(job_);
    tensors_ = named_tensors(graph_, job_.contents.root);
    is_taken_.resize(tensors_.size());
    for (const Weight& weight : find_weights(graph_, tensors_))
      in_tensor(weight.name, [&] { replace(weight); });
    take_half_precision_layers();
    const bool is_quantized = !edits_.empty() || !settings_.methods.empty();
    if (is_quantized) drop_loose_activation_scales();
    std::vector<Named> rest;
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      if (!is_taken_[i]) rest.push_back(tensors_[i]);
    }
    refuse_leftovers(graph_, rest, settings_, is_quantized);
    const bool found = !edits_.empty();
    apply_edits(job_.contents, tensors_, std::move(edits_), Option::dequantize);
    drop_layer_notes(job_, modules_);
    return found;
  }

 private:
  const TensorNode& node_at(std::size_t position) const {
    return graph_.tensor(tensors_[position].value);
  }

  // The scales inside one of torch's tensors, since tied integers may have different ones.
  std::string own_scales_key(std::size_t position) const {
    std::string key;
    for (const Value item : graph_.items(node_at(position).details)) {
      key += graph_.is(item, Kind::tensor) ? view_key(graph_.tensor(item).view)
                                           : to_json(graph_, item);
    }
    return key;
  }

  void give(std::vector<std::size_t> takes, const std::string& name, const Plain& plain) {
    for (const std::size_t position : takes) is_taken_[position] = true;
    const NewTensor given{
        cast_tensor(plain.tensor, dtype_, {name, job_.options.allow_overflow, true}),
        name == tensors_[takes[0]].name ? "" : name, make_dense};
    std::string operation = plain.how;
    if (node_at(takes[0]).layout == Layout::quantized) operation += own_scales_key(takes[0]);
    edits_.push_back({std::move(takes), {given}, std::move(operation)});
    job_.decisions.push_back(
        {name, "dequantize", fmt::format("from {}, to {}", plain.how, to_string(dtype_))});
    modules_.insert(module_of(name));
  }

  void replace(const Weight& weight) {
    std::vector<std::size_t> takes;
    takes.reserve(weight.parts.size());
    for (const auto& [role, position] : weight.parts) takes.push_back(position);
    give(std::move(takes), weight.name,
         plain_of({graph_, tensors_, weight, settings_, job_.options.allow_overflow}));
    for (const std::size_t position : weight.activations) drop_activation_scale(position);
    has_torch_layers_ |= weight.scheme == Scheme::torch && last_part(weight.name) == "weight";
  }

  // torch packs these too, and saves their weights as floats.
  void take_half_precision_layers() {
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      if (!opened_.contains(tensors_[i].value)) continue;
      has_torch_layers_ = true;
      if (is_taken_[i] || last_part(tensors_[i].name) != "weight") continue;
      const TensorNode& node = node_at(i);
      if (node.layout == Layout::dense && family(node.view.dtype) == Family::floating)
        give({i}, tensors_[i].name, {node.view, "packed parameters"});
    }
  }

  void drop_activation_scale(std::size_t position) {
    is_taken_[position] = true;
    edits_.push_back({{position}, {}});
    note_dropped(job_, tensors_[position].name, "it describes activations");
  }

  // Those of layers without a quantized weight, such as attention's cache. Some models have real
  // parameters of these names, which are vectors.
  void drop_loose_activation_scales() {
    std::set<std::string> with_zero_point;
    std::set<std::string> with_scale;
    for (const Named& tensor : tensors_) {
      if (last_part(tensor.name) == "zero_point") with_zero_point.insert(module_of(tensor.name));
      if (last_part(tensor.name) == "scale") with_scale.insert(module_of(tensor.name));
    }
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      const std::string_view last = last_part(tensors_[i].name);
      const Shape& shape = node_at(i).view.shape;
      const bool is_per_head = shape.size() == 3 && shape[1] == 1 && shape[2] == 1;
      if (is_taken_[i] || (element_count(shape) != 1 && !is_per_head)) continue;
      const bool is_of_torch = has_torch_layers_ && (last == "scale" || last == "zero_point") &&
                               with_scale.contains(module_of(tensors_[i].name)) &&
                               with_zero_point.contains(module_of(tensors_[i].name));
      if (is_of_torch || names_activation_scale(last)) drop_activation_scale(i);
    }
  }

  Transformation& job_;
  const Graph& graph_;
  DType dtype_;
  Settings settings_;
  std::set<Value> opened_;  // The tensors that were in packed parameters.
  std::vector<Named> tensors_;
  std::vector<bool> is_taken_;
  std::vector<Edit> edits_;
  std::set<std::string> modules_;
  bool has_torch_layers_ = false;
};

}  // namespace
}  // namespace ckpt::quantized

namespace ckpt {

void dequantize_weights(Transformation& job) {
  const DType dtype = job.options.dequantize.value();
  if (family(dtype) != Family::floating) {
    fail_usage("{} needs a floating-point dtype, such as bfloat16, not {}", Option::dequantize,
               to_string(dtype));
  }
  bool found = quantized::dequantize_blocks(job, dtype);
  // The other schemes are known by names, which mean something else in a format with its own.
  const std::string& format = job.contents.format;
  if (format.empty() ||
      std::ranges::count(format_named(format).abilities.layouts, Layout::blocks) == 0)
    found |= quantized::Dequantizer(job, dtype).run();
  if (!found) job.report_unmatched_rule({Option::dequantize, std::string(to_string(dtype))});
}

}  // namespace ckpt

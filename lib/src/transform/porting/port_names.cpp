// The names and shapes that Paddle and torch give differently to the same things.
#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "base/text.h"
#include "formats/paddle/names.h"
#include "sources/generated.h"
#include "sources/views.h"
#include "transform/edit.h"
#include "transform/porting/layers.h"
#include "transform/steps.h"

namespace ckpt {
namespace {

constexpr std::string_view kCounter = "num_batches_tracked";

class NamePorter {
 public:
  explicit NamePorter(Transformation& job)
      : job_(job), own_(job.contents), reference_(job.options.like) {
    for_each_leaf(job.contents.graph, job.contents.root, [&](const std::string& name, Value) {
      if (last_part(name) == kCounter) counters_.insert(name);
    });
  }

  /// What the tensor becomes; unset if it stays as it is.
  std::optional<std::vector<NewTensor>> port(const std::string& name, const TensorNode& tensor) {
    const std::optional<Tensor> reshaped = with_ported_shape(name, tensor);
    if (const std::string reason = reason_to_drop(name, tensor); !reason.empty()) {
      ++job_.contents.dropped;
      decide(name, "drop", reason);
      return std::vector<NewTensor>();
    }
    const std::string ported = ported_name(name, tensor);
    std::vector<NewTensor> results = {{reshaped.value_or(tensor.view), ported}};
    if (ported.empty()) {
      add_cell_name(name, results);
    } else {
      decide(name, "rename", "to " + ported);
      if (last_part(ported) == "running_var") add_counter(layer_of(name).append(kCounter), results);
    }
    if (!reshaped && ported.empty() && results.size() == 1) return std::nullopt;
    return results;
  }

 private:
  bool to_paddle() const { return job_.options.preset == Preset::torch_to_paddle; }
  bool is_wanted(const std::string& name) const {
    return reference_.empty() || reference_.has(name);
  }

  void decide(std::string name, std::string action, std::string reason) {
    job_.decisions.push_back({std::move(name), std::move(action), std::move(reason)});
  }

  void add_counter(const std::string& name, std::vector<NewTensor>& results) {
    if (counters_.contains(name) || !is_wanted(name)) return;
    decide(name, "add", "torch's BatchNorm has this counter; it starts at 0");
    results.push_back({zeros_tensor(DType::int64, {}), name,
                       [](TensorNode& counter) { counter = {.view = counter.view}; }});
  }

  void add_cell_name(const std::string& name, std::vector<NewTensor>& results) {
    const auto parts = to_paddle() ? RecurrentName::from_flat(name) : std::nullopt;
    if (!parts || parts->is_projection()) return;
    // A layer that lacks one of these is not torch's own, or has been wrapped.
    for (const char* field : {"weight_ih", "weight_hh"}) {
      const RecurrentName gates{parts->layer, field, parts->level, parts->reverse};
      if (reference_.empty() && !own_.has(gates.flat())) return;
    }
    const std::string cell = parts->cell(own_);
    if (own_.has(cell) || !is_wanted(cell)) return;
    decide(cell, "add", "Paddle's second name for " + name);
    results.push_back({results[0].tensor, cell});
  }

  // Empty if it stays.
  std::string reason_to_drop(const std::string& name, const TensorNode& tensor) {
    if (to_paddle()) return last_part(name) == kCounter ? "Paddle's BatchNorm has no counter" : "";
    const auto parts = reference_.has(name) ? std::nullopt : RecurrentName::from_cell(name);
    const TensorNode* first = parts && !parts->is_projection() ? own_.find(parts->flat()) : nullptr;
    if (first == nullptr || !tensor.view.storage || !first->view.storage) return {};
    if (have_same_data(first->view, tensor.view))
      return "Paddle's second name for " + parts->flat();
    job_.contents.warn("names-disagree", name,
                       fmt::format("{} and {} are one variable to Paddle, but differ here; both "
                                   "are kept, and torch takes only the second",
                                   quote(name), quote(parts->flat())));
    return {};
  }

  // Empty if it stays.
  std::string ported_name(const std::string& name, const TensorNode& tensor) const {
    if (std::string ported = ported_projection(name, to_paddle(), own_, reference_);
        !ported.empty())
      return ported;
    const auto parts =
        to_paddle() ? RecurrentName::from_flat(name) : RecurrentName::from_cell(name);
    if (parts) {
      const std::string other = to_paddle() ? parts->cell(own_) : parts->flat();
      return reference_.has(other) && !reference_.has(name) && !own_.has(other) ? other : "";
    }
    const std::string layer = layer_of(name);
    const std::string_view field = ported_field(layer, last_part(name), tensor);
    return field.empty() ? "" : layer + std::string(field);
  }

  // PReLU's and InstanceNorm's gains are plain `weight` in torch.
  std::string_view ported_field(const std::string& layer, std::string_view field,
                                const TensorNode& tensor) const {
    if (to_paddle()) {
      if (field == "running_mean") return "_mean";
      if (field == "running_var") return "_variance";
      if (field != "weight" || reference_.has(layer + "weight")) return {};
      return reference_.has(layer + "_weight") ? "_weight"
             : reference_.has(layer + "scale") ? "scale"
                                               : "";
    }
    if (field == "_mean") return "running_mean";
    if (field == "_variance") return "running_var";
    const bool norm_gain = field == "scale" &&
                           (tensor.internal_name.starts_with("instance_norm") ||
                            (reference_.has(layer + "weight") && !reference_.has(layer + "scale")));
    return field == "_weight" || norm_gain ? "weight" : "";
  }

  // Unset if it stays.
  std::optional<Tensor> with_ported_shape(const std::string& name, const TensorNode& tensor) {
    if (tensor.layout != Layout::dense) return std::nullopt;
    const Shape shape = ported_shape(name, tensor);
    if (shape == tensor.view.shape) return std::nullopt;
    decide(name, "reshape",
           fmt::format("from {} to {}", format_shape(tensor.view.shape), format_shape(shape)));
    return reshape(tensor.view, shape);
  }

  // One of the frameworks keeps as a vector a Bilinear's bias, the gain of a weight_norm, and the
  // weight and bias of a LayerNorm over several axes.
  Shape ported_shape(const std::string& name, const TensorNode& tensor) const {
    const Shape& shape = tensor.view.shape;
    const std::string_view field = last_part(name);
    if (field != "weight" && field != "bias" && field != "weight_g") return shape;
    const auto count = static_cast<std::int64_t>(element_count(shape));
    if (reference_.has(name)) {
      const Shape wanted = reference_.shape_of(name);
      const bool flat = wanted.size() == 1 || shape.size() == 1;
      return flat && element_count(wanted) == element_count(shape) ? wanted : shape;
    }
    if (!to_paddle() && field == "bias" && tensor.internal_name.starts_with("bilinear_"))
      return {count};
    const Shape direction = own_.shape_of(layer_of(name) + "weight_v");
    if (field != "weight_g" || direction.empty() ||
        std::find(shape.begin(), shape.end(), count) == shape.end())
      return shape;
    if (to_paddle()) return {count};
    const auto axis = std::find(direction.begin(), direction.end(), count);
    if (shape.size() != 1 || axis == direction.end()) return shape;
    Shape gain(direction.size(), 1);
    gain[static_cast<std::size_t>(axis - direction.begin())] = count;
    return gain;
  }

  Transformation& job_;
  TensorsByName own_;
  TensorsByName reference_;

  std::unordered_set<std::string> counters_;
};

// For each tensor, whether it is an entry of a dict, and not an item or an object's attribute.
std::vector<bool> find_dict_entries(const Graph& graph, Value root) {
  std::vector<bool> is_entry;
  std::vector<Value> around;
  const auto enter = [&](const std::string& /*name*/, Value container) {
    if (graph.is(container, Kind::object) &&
        is_module_state(graph, graph.part(container, Part::state)))
      fail_usage("a preset ports state dicts, not pickled modules",
                 Remedy{"add", {Option::state_dict}, ""});
    around.push_back(container);
    return true;
  };
  enter("", root);
  walk(graph, root,
       {.leaf =
            [&](const std::string&, Value value) {
              if (graph.is(value, Kind::tensor))
                is_entry.push_back(graph.is(around.back(), Kind::dict));
            },
        .enter = enter,
        .leave = [&] { around.pop_back(); }});
  return is_entry;
}

}  // namespace

void port_names(Transformation& job) {
  job.contents.ported_to =
      job.options.preset == Preset::torch_to_paddle ? Framework::paddle : Framework::torch;
  const Graph& graph = job.contents.graph;
  const std::vector<Named> tensors = named_tensors(graph, job.contents.root);
  const std::vector<bool> is_entry = find_dict_entries(graph, job.contents.root);
  NamePorter porter(job);
  std::vector<Edit> edits;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!is_entry[i]) continue;
    if (auto results = porter.port(tensors[i].name, graph.tensor(tensors[i].value)))
      edits.push_back({{i}, std::move(*results)});
  }
  apply_edits(job.contents, tensors, std::move(edits), "the preset");
}

}  // namespace ckpt

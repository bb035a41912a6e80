// The names and shapes that Paddle and torch give differently to the same things.
#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "formats/paddle/names.h"
#include "sources/generated.h"
#include "transform/porting/layers.h"
#include "transform/steps.h"

namespace ckpt {
namespace {

constexpr std::string_view kCounter = "num_batches_tracked";

TensorNode reshaped(TensorNode tensor, const Shape& shape) {
  if (is_contiguous(tensor.view)) {
    tensor.view.shape = shape;
    tensor.view.strides = c_strides(shape);
  } else {
    tensor.view = make_tensor(tensor.view.dtype, shape, dense_bytes(tensor.view));
  }
  return tensor;
}

class NamePorter {
 public:
  explicit NamePorter(Transformation& job)
      : job_(job), graph_(job.contents.graph), own_(job.contents), reference_(job.options.like) {}

  // `prefix` is the dict's own name, with its dot.
  void port(Value dict, const std::string& prefix) {
    prefix_ = prefix;
    keys_.clear();
    items_.clear();
    graph_.for_each_entry(dict, [&](Value key, Value) { keys_.emplace(graph_.text(key)); });
    graph_.for_each_entry(dict, [&](Value key, Value value) {
      if (graph_.is(value, Kind::tensor) && !graph_.text(key).empty()) {
        const std::string name = prefix + std::string(graph_.text(key));
        value = with_ported_shape(name, value);
        if (!keeps_its_name(name, value)) return;
        items_.insert(items_.end(), {key, value});
        add_cell_name(name, value);
      } else {
        items_.insert(items_.end(), {key, value});
      }
    });
    graph_.set_items(dict, items_);
  }

 private:
  bool to_paddle() const { return job_.options.preset == Preset::torch_to_paddle; }
  bool is_wanted(const std::string& name) const {
    return reference_.empty() || reference_.has(name);
  }

  void decide(std::string name, std::string action, std::string reason) {
    job_.decisions.push_back({std::move(name), std::move(action), std::move(reason)});
  }

  void put(const std::string& name, Value value) {
    if (!name.starts_with(prefix_))
      fail_usage("the preset would move a tensor out of its dict, to {}", quote(name),
                 Remedy{"add", {Option::tensors_only}, ""});
    const std::string key = name.substr(prefix_.size());
    if (!keys_.insert(key).second)
      fail_usage("two names collide: the preset would give two values the name {}", quote(name));
    items_.insert(items_.end(), {graph_.add_text(key), value});
  }

  // Drops or renames it otherwise.
  bool keeps_its_name(const std::string& name, Value value) {
    if (const std::string reason = reason_to_drop(name, graph_.tensor(value)); !reason.empty()) {
      ++job_.contents.dropped;
      decide(name, "drop", reason);
      return false;
    }
    const std::string ported = ported_name(name, graph_.tensor(value));
    if (ported.empty()) return true;
    decide(name, "rename", "to " + ported);
    put(ported, value);
    const std::string counter = layer_of(name).append(kCounter);
    if (last_part(ported) == "running_var" && !keys_.contains(counter.substr(prefix_.size())) &&
        is_wanted(counter)) {
      decide(counter, "add", "torch's BatchNorm has this counter; it starts at 0");
      put(counter, graph_.add_tensor({.view = zeros_tensor(DType::int64, {})}));
    }
    return false;
  }

  void add_cell_name(const std::string& name, Value value) {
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
    put(cell, graph_.add_copy(value));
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

  Value with_ported_shape(const std::string& name, Value value) {
    const TensorNode& tensor = graph_.tensor(value);
    if (tensor.layout != Layout::dense) return value;
    const Shape shape = ported_shape(name, tensor);
    if (shape == tensor.view.shape) return value;
    decide(name, "reshape",
           fmt::format("from {} to {}", format_shape(tensor.view.shape), format_shape(shape)));
    const Value copy = graph_.add_copy(value);
    graph_.tensor(copy) = reshaped(tensor, shape);
    return copy;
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
  Graph& graph_;
  TensorsByName own_;
  TensorsByName reference_;

  // Of the dict that is being ported.
  std::string prefix_;
  std::set<std::string> keys_;
  std::vector<Value> items_;
};

}  // namespace

void port_names(Transformation& job) {
  if (!ports(job.options.preset)) return;
  job.contents.ported_to =
      job.options.preset == Preset::torch_to_paddle ? Framework::paddle : Framework::torch;
  const Graph& graph = job.contents.graph;
  std::vector<Named> dicts = {{"", job.contents.root}};
  std::set<Value> seen = {job.contents.root};
  walk(graph, job.contents.root,
       {[](const std::string&, Value) {},
        [&](const std::string& name, Value container) {
          if (seen.insert(container).second) dicts.push_back({name + ".", container});
          return true;
        }});
  NamePorter porter(job);
  for (const Named& dict : dicts) {
    if (graph.is(dict.value, Kind::dict)) porter.port(dict.value, dict.name);
    if (graph.is(dict.value, Kind::object) &&
        is_module_state(graph, graph.part(dict.value, Part::state))) {
      fail_usage("a preset ports state dicts, not pickled modules",
                 Remedy{"add", {Option::state_dict}, ""});
    }
  }
}

}  // namespace ckpt

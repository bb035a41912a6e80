#include "transform/quantized/weights.h"

#include <algorithm>
#include <numeric>
#include <span>

#include "base/text.h"

namespace ckpt::quantized {
namespace {

constexpr std::string_view kStateMark = ".quant_state.bitsandbytes__";

// compressed-tensors keeps the matrices that it rotated a layer with below that layer.
bool is_rotation(std::string_view name) {
  return name.ends_with("_input.weight") || name.ends_with("_output.weight");
}

// `name` is what follows the name of a layer.
bool is_of_another_layer(std::string_view name) {
  return name.find('.') != std::string_view::npos && !name.starts_with("weight.") &&
         !is_rotation(name);
}

bool suggests_quantization(std::string_view name) {
  if (is_rotation(name)) return true;
  constexpr std::string_view kWords[] = {"scale",  "zero",   "quant",   "smooth",
                                         "offset", "biases", "weight_", "weight."};
  return std::ranges::any_of(
      kWords, [&](std::string_view word) { return name.find(word) != std::string_view::npos; });
}

class Finder {
 public:
  Finder(const Graph& graph, const std::vector<Named>& tensors)
      : graph_(graph), tensors_(tensors), is_taken_(tensors.size()) {}

  std::vector<Weight> run() {
    for (std::size_t position = 0; position < tensors_.size(); ++position) {
      if (!is_taken_[position]) consider(position);
    }
    for (Weight& weight : weights_) add_neighbours(weight);
    return std::move(weights_);
  }

 private:
  // The names are sorted on first use, which most checkpoints never come to.
  std::span<const std::size_t> starting_with(std::string_view prefix) {
    const auto name_at = [&](std::size_t at) { return std::string_view(tensors_[at].name); };
    if (sorted_.empty()) {
      sorted_.resize(tensors_.size());
      std::iota(sorted_.begin(), sorted_.end(), 0);
      std::ranges::stable_sort(sorted_, {}, name_at);
    }
    const auto begin = std::ranges::lower_bound(sorted_, prefix, {}, name_at);
    return {begin, std::partition_point(begin, sorted_.end(), [&](std::size_t at) {
              return name_at(at).starts_with(prefix);
            })};
  }

  std::optional<std::size_t> untaken(const std::string& name) {
    const std::span<const std::size_t> found = starting_with(name);
    if (found.empty() || tensors_[found[0]].name != name || is_taken_[found[0]])
      return std::nullopt;
    return found[0];
  }

  void start(Scheme scheme, std::string name, std::size_t values) {
    weights_.push_back({scheme, std::move(name), {{Role::values, values}}});
    is_taken_[values] = true;
  }

  void add(Role role, const std::string& name) {
    const std::optional<std::size_t> position = untaken(name);
    if (position && weights_.back().parts.emplace(role, *position).second)
      is_taken_[*position] = true;
  }

  void consider(std::size_t position) {
    const std::string& name = tensors_[position].name;
    const TensorNode& node = graph_.tensor(tensors_[position].value);
    const DType dtype = node.view.dtype;
    if (node.layout == Layout::blocks) return;
    if (node.layout == Layout::quantized) {
      start(Scheme::torch, name_outside_packed_params(name).value_or(name), position);
    } else if (last_part(name) == "qweight") {
      const std::string module = module_of(name);
      start(Scheme::qweight, module + "weight", position);
      add(Role::scales, module + "scales");
      add(Role::zeros, module + "qzeros");
      add(Role::groups, module + "g_idx");
    } else if (name.ends_with("_packed") && family(dtype) == Family::integer) {
      consider_packed(without_suffix(name, "_packed"), position);
    } else if (name.ends_with("_blocks") && dtype == DType::uint8) {
      const std::string plain = without_suffix(name, "_blocks");
      if (!untaken(plain + "_scales")) return;
      start(Scheme::mx_blocks, plain, position);
      add(Role::scales, plain + "_scales");
    } else if (const std::size_t mark = name.rfind(kStateMark); mark != std::string::npos) {
      consider_4bit(name.substr(0, mark), name);
    } else if (is_float8(dtype) || is_float4(dtype) || dtype == DType::int8 ||
               dtype == DType::uint8) {
      consider_narrow(name, node.view, position);
    }
  }

  void add_scales(const std::string& plain) {
    add(Role::scales, plain + "_scale_inv");
    add(Role::scales, plain + "_scale");
    add(Role::zeros, plain + "_zero_point");
    add(Role::divisor, plain + "_global_scale");
    add(Role::factor, plain + "_scale_2");
    add(Role::groups, plain + "_g_idx");
  }

  void consider_packed(const std::string& plain, std::size_t position) {
    if (!untaken(plain + "_scale")) return;
    start(Scheme::packed, plain, position);
    add_scales(plain);
    add(Role::shape, plain + "_shape");
  }

  // Its bytes can be stored under any dtype, so it is found from its state.
  void consider_4bit(const std::string& plain, const std::string& state) {
    const std::optional<std::size_t> values = untaken(plain);
    if (!values) return;
    start(Scheme::bnb_4bit, plain, *values);
    add(Role::format, state);
    add(Role::scales, plain + ".absmax");
    add(Role::table, plain + ".quant_map");
    add(Role::factor, plain + ".nested_absmax");
    add(Role::factor_table, plain + ".nested_quant_map");
  }

  void consider_narrow(const std::string& name, const Tensor& view, std::size_t position) {
    const std::string module = module_of(name);
    const bool is_weight = last_part(name) == "weight";
    if (is_weight && untaken(module + "SCB")) {
      start(Scheme::bnb_8bit, name, position);
      add(Role::scales, module + "SCB");
      add(Role::format, module + "weight_format");
    } else if (untaken(name + "_scale_inv") || untaken(name + "_scale")) {
      // Bytes that are no weight, such as a mask or an image, may have a scale too.
      if (!is_weight && view.dtype == DType::uint8 && !untaken(name + "_scale_2")) return;
      start(Scheme::scaled, name, position);
      add_scales(name);
    } else if (is_weight && (untaken(module + "scale") || untaken(module + "qscale_weight"))) {
      start(Scheme::scaled, name, position);
      add(Role::scales, module + "qscale_weight");
      add(Role::scales, module + "scale");
    }
  }

  void add_neighbours(Weight& weight) {
    const bool is_torch = weight.scheme == Scheme::torch;
    // Stacked experts share a module, and each stack has its own prefix there.
    const bool has_module = last_part(weight.name) == "weight";
    if (is_torch && !has_module) return;
    const std::string prefix = has_module ? module_of(weight.name) : weight.name + "_";
    for (const std::size_t position : starting_with(prefix)) {
      const std::string_view rest = std::string_view(tensors_[position].name).substr(prefix.size());
      if (is_taken_[position] || is_of_another_layer(rest)) continue;
      if (is_torch ? rest == "scale" || rest == "zero_point" : names_activation_scale(rest)) {
        weight.activations.push_back(position);
      } else if (!is_torch && suggests_quantization(rest)) {
        weight.strangers.push_back(position);
      } else {
        continue;
      }
      is_taken_[position] = true;
    }
  }

  const Graph& graph_;
  const std::vector<Named>& tensors_;
  std::vector<bool> is_taken_;
  std::vector<std::size_t> sorted_;
  std::vector<Weight> weights_;
};

}  // namespace

std::vector<std::size_t> Weight::members() const {
  std::vector<std::size_t> all = activations;
  all.reserve(all.size() + strangers.size() + parts.size());
  all.insert(all.end(), strangers.begin(), strangers.end());
  for (const auto& [role, position] : parts) all.push_back(position);
  return all;
}

std::vector<Weight> find_weights(const Graph& graph, const std::vector<Named>& tensors) {
  return Finder(graph, tensors).run();
}

std::optional<std::string> name_outside_packed_params(std::string_view name) {
  constexpr std::pair<std::string_view, std::string_view> kNames[] = {
      {"_packed_params._packed_params.0", "weight"},
      {"_packed_params._packed_params.1", "bias"},
      {"_packed_params._packed_weight", "weight"},
  };
  for (const auto& [packed, plain] : kNames) {
    if (name.ends_with(packed)) return without_suffix(name, packed).append(plain);
  }
  return std::nullopt;
}

bool names_activation_scale(std::string_view last) {
  constexpr std::string_view kOwners[] = {"input", "output", "activation", "q",
                                          "k",     "v",      "kv",         "prob"};
  constexpr std::string_view kKinds[] = {"_scale", "_global_scale", "_zero_point", "_scale_ub"};
  const std::size_t cut = std::min(last.find('_'), last.size());
  return last == "qscale_act" || (std::ranges::count(kOwners, last.substr(0, cut)) > 0 &&
                                  std::ranges::count(kKinds, last.substr(cut)) > 0);
}

}  // namespace ckpt::quantized

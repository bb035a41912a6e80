#include "formats/deepspeed/state_dict.h"

#include <set>

#include "base/error.h"
#include "base/text.h"
#include "model/expect.h"
#include "model/outsized.h"
#include "sources/elementwise.h"

namespace ckpt::deepspeed {
namespace {

class StateDictBuilder {
 public:
  StateDictBuilder(Contents& model, const Weights& weights, bool has_placeholders)
      : model_(model),
        graph_(model.graph),
        weights_(weights),
        has_placeholders_(has_placeholders) {}

  // In the model's order. A tie is followed last, since its target may be of any kind.
  Value build() {
    const auto module = entries_by_name(graph_, key("module"), "module");
    const auto aliases = entries_by_name(graph_, key("shared_params"), "shared_params");
    std::unordered_map<std::string_view, Value> made;
    for (const auto& [name, tensor] : weights_) {
      made[name] = widened({.view = tensor});
      if (const auto own = module.find(name); own == module.end()) {
        unlisted_.push_back(name);
      } else if (has_elements(own->second)) {
        require_shape(name, own->second, tensor.shape);
        of_view_.emplace(view_key(graph_.tensor(own->second).view), made[name]);
      }
    }
    for (const Value name : graph_.items(key("buffer_names"))) {
      if (graph_.is(name, Kind::string)) buffers_.insert(graph_.text(name));
    }
    const auto own_value = [&](std::string_view name) {
      if (const auto known = made.find(name); known != made.end()) return known->second;
      const auto own = module.find(name);
      return own == module.end() ? kAbsent : made[name] = stored_value(name, own->second);
    };

    const Value result = graph_.add_container(Kind::dict, {}, Flavor::ordered);
    const auto add = [&](std::string_view name) {
      const auto alias = aliases.find(name);
      const auto own = module.find(name);
      Value value = kAbsent;
      if (alias != aliases.end() && !weights_.contains(name))
        value = own_value(expect_string(graph_, alias->second, "a shared parameter's name"));
      // DeepSpeed goes by addresses, and so takes views of other shapes for ties too.
      if (value != kAbsent && own != module.end() && has_elements(own->second) &&
          !has_shape(value, graph_.tensor(own->second).view.shape))
        value = kAbsent;
      if (value == kAbsent) value = own_value(name);
      if (value == kAbsent) return missing_.push_back(std::string(name));
      graph_.insert(result, name, value);
    };
    std::set<std::string_view> added;
    const auto add_keys_of = [&](Value dict) {
      graph_.for_each_entry(dict, [&](Value name, Value) {
        if (added.insert(graph_.text(name)).second) add(graph_.text(name));
      });
    };
    add_keys_of(key("module"));
    for (const std::string& name : unlisted_) {
      if (added.insert(name).second) add(name);
    }
    add_keys_of(key("shared_params"));
    return result;
  }

  void add_warnings() {
    if (!missing_.empty()) {
      model_.warn("missing-parameter", missing_[0],
                  fmt::format("no file has the data of {}, so the result lacks that",
                              quote_some(missing_)));
    }
    if (!unlisted_.empty()) {
      model_.warn("renamed-parameter", unlisted_[0],
                  fmt::format("the saved state dict lacks the parameters {}; if it has them under "
                              "other names, the result has the rounded weights there",
                              quote_some(unlisted_)));
    }
  }

 private:
  Value key(std::string_view name) const { return graph_.find(model_.root, name); }

  bool has_elements(Value value) const {
    return graph_.is(value, Kind::tensor) && element_count(graph_.tensor(value).view.shape) > 0;
  }

  bool has_shape(Value value, const Shape& shape) const {
    return graph_.is(value, Kind::tensor) && graph_.tensor(value).view.shape == shape;
  }

  void require_shape(std::string_view name, Value stored, const Shape& shape) const {
    if (has_shape(stored, shape) || has_placeholders_) return;
    fail_unsupported("the parameter {} has the shape {} in the optimizer, but {} in the state dict",
                     quote(name), format_shape(shape),
                     format_shape(graph_.tensor(stored).view.shape));
  }

  // What only `module` has; `kAbsent` for the placeholder of a parameter.
  Value stored_value(std::string_view name, Value value) {
    if (!graph_.is(value, Kind::tensor) || graph_.tensor(value).layout != Layout::dense)
      return value;
    if (has_placeholders_ && has_shape(value, {0}) && !buffers_.contains(name) &&
        !name.ends_with("_extra_state"))
      return kAbsent;
    if (!has_elements(value)) return widened(graph_.tensor(value));
    // Early versions record no ties, and a save without ZeRO records none.
    Value& shared = of_view_[view_key(graph_.tensor(value).view)];
    if (shared == kAbsent) shared = in_tensor(name, [&] { return widened(graph_.tensor(value)); });
    return shared;
  }

  Value widened(TensorNode node) {
    if (node.view.dtype == DType::float16 || node.view.dtype == DType::bfloat16) {
      require_readable(node);
      node.view = cast_tensor(node.view, DType::float32, {});
    }
    return graph_.add_tensor(std::move(node));
  }

  Contents& model_;
  Graph& graph_;
  const Weights& weights_;
  bool has_placeholders_;
  std::set<std::string_view> buffers_;
  std::unordered_map<std::string, Value> of_view_;  // What each view in `module` has become.
  std::vector<std::string> unlisted_;
  std::vector<std::string> missing_;
};

}  // namespace

std::unordered_map<std::string_view, Value> entries_by_name(const Graph& graph, Value dict,
                                                            std::string_view what) {
  std::unordered_map<std::string_view, Value> entries;
  if (dict == kAbsent || graph.is(dict, Kind::none)) return entries;
  graph.for_each_entry(expect_dict(graph, dict, what), [&](Value key, Value value) {
    entries[expect_string(graph, key, "a parameter's name")] = value;
  });
  return entries;
}

Value add_state_dict(Contents& model, const Weights& weights, bool has_placeholders) {
  StateDictBuilder builder(model, weights, has_placeholders);
  const Value result = builder.build();
  builder.add_warnings();
  return result;
}

}  // namespace ckpt::deepspeed

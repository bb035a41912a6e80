// The names that Paddle and torch give differently to the same things.
#include <set>

#include "io/path.h"
#include "model/error.h"
#include "model/text.h"
#include "ops/linear_evidence.h"
#include "ops/steps.h"
#include "sources/generated.h"

namespace ckpt {
namespace {

constexpr std::string_view kCounter = "num_batches_tracked";

class NamePorter {
 public:
  explicit NamePorter(Transformation& job) : job_(job), graph_(job.contents.graph) {
    if (job.options.like == nullptr) return;
    const Contents& like = contents_of(*job.options.like);
    for (Named& tensor : named_tensors(like.graph, like.root))
      reference_.insert(std::move(tensor.name));
  }

  // `prefix` is the dict's own name, with its dot.
  void port(Value dict, const std::string& prefix) {
    std::set<std::string> keys;
    graph_.for_each_entry(dict, [&](Value key, Value) { keys.emplace(graph_.text(key)); });
    std::vector<Value> items;
    const auto put = [&](const std::string& key, Value value) {
      if (!keys.insert(key).second)
        fail_usage("two names collide: the preset would give two values the name {}",
                   quote(prefix + key));
      items.insert(items.end(), {graph_.add_text(key), value});
    };
    graph_.for_each_entry(dict, [&](Value key, Value value) {
      const std::string text(graph_.text(key));
      const std::string_view field = graph_.is(value, Kind::tensor) ? last_part(text) : "";
      const std::string layer = without_suffix(text, field);
      if (to_paddle() && field == kCounter) {
        ++job_.contents.dropped;
        return decide(prefix + text, "drop", "Paddle's BatchNorm has no counter");
      }
      const std::string_view renamed =
          field.empty() ? "" : ported_field(prefix + layer, field, graph_.tensor(value));
      if (renamed.empty()) {
        items.insert(items.end(), {key, value});
        return;
      }
      decide(prefix + text, "rename", fmt::format("to {}{}{}", prefix, layer, renamed));
      put(layer + std::string(renamed), value);
      const std::string counter = layer + std::string(kCounter);
      if (renamed == "running_var" && !keys.contains(counter) &&
          (reference_.empty() || reference_.contains(prefix + counter))) {
        decide(prefix + counter, "add", "torch's BatchNorm has this counter; it starts at 0");
        put(counter, graph_.add_tensor({.view = zeros_tensor(DType::int64, {})}));
      }
    });
    graph_.set_items(dict, items);
  }

 private:
  bool to_paddle() const { return job_.options.preset == Preset::torch_to_paddle; }

  void decide(std::string name, std::string action, std::string reason) {
    job_.decisions.push_back({std::move(name), std::move(action), std::move(reason)});
  }

  // Empty if it stays. PReLU's and InstanceNorm's gains are plain `weight` in torch.
  std::string_view ported_field(const std::string& layer, std::string_view field,
                                const TensorNode& tensor) const {
    if (to_paddle()) {
      if (field == "running_mean") return "_mean";
      if (field == "running_var") return "_variance";
      if (field != "weight" || reference_.contains(layer + "weight")) return {};
      return reference_.contains(layer + "_weight") ? "_weight"
             : reference_.contains(layer + "scale") ? "scale"
                                                    : "";
    }
    if (field == "_mean") return "running_mean";
    if (field == "_variance") return "running_var";
    const bool norm_gain =
        field == "scale" &&
        (tensor.internal_name.starts_with("instance_norm") ||
         (reference_.contains(layer + "weight") && !reference_.contains(layer + "scale")));
    return field == "_weight" || norm_gain ? "weight" : "";
  }

  Transformation& job_;
  Graph& graph_;
  std::set<std::string> reference_;
};

}  // namespace

void port_names(Transformation& job) {
  if (job.options.preset != Preset::torch_to_paddle &&
      job.options.preset != Preset::paddle_to_torch)
    return;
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
      fail_usage("a preset ports state dicts, not pickled modules; add --state-dict");
    }
  }
}

}  // namespace ckpt

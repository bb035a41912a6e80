#include "transform/lora/base_model.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "transform/lora/known_names.h"

namespace ckpt::lora {
namespace {

// What stands beside a quantized weight, or in its place.
constexpr std::string_view kQuantizedParts =
    "qweight weight_packed weight_scale weight_scale_inv weight.absmax SCB W_q";

struct MovedModule {
  std::string_view in_memory;
  std::string_view on_disk;
};

// Some models, most of them of text and images, keep an older layout in their files.
constexpr MovedModule kMovedModules[] = {
    {"model.language_model", "language_model.model"},
    {"model.language_model", "model"},
    {"lm_head", "language_model.lm_head"},
    {"lm_head", "embed_out"},
};

// What follows `start` in `path`, with its dot; unset unless `path` is that module or inside it.
std::optional<std::string_view> rest_after(std::string_view path, std::string_view start) {
  if (!path.starts_with(start) || (path.size() > start.size() && path[start.size()] != '.'))
    return std::nullopt;
  return path.substr(start.size());
}

template <class Exists>
std::optional<std::string> only_spelling(const std::vector<std::string>& spellings,
                                         const Exists& exists) {
  if (exists(spellings.at(0))) return spellings[0];
  std::vector<std::string> found;
  std::ranges::copy_if(spellings, std::back_inserter(found), exists);
  if (found.size() > 1)
    fail_usage("its {} could be any of {}", quote(spellings[0]), quote_some(found));
  return found.empty() ? std::nullopt : std::optional(found[0]);
}

}  // namespace

BaseModel::BaseModel(Transformation& job)
    : config(ModelConfig::of(job.contents)),
      job_(job),
      tensors_(named_tensors(job.contents.graph, job.contents.root)) {
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    const Place place{Place::Origin::stored, &job.contents.graph.tensor(tensors_[i].value), i};
    if (!places_.emplace(tensors_[i].name, place).second) ambiguous_.insert(tensors_[i].name);
  }
  for (const std::string& name : job.contents.left_out) {
    places_.emplace(name, Place{Place::Origin::left_out});
    if (is_among(last_part(name), kQuantizedParts))
      places_.emplace(path_below(parent_of(name), "weight"), Place{Place::Origin::left_out});
  }
  for (const std::string_view prefix : split(kBasePrefixes, ' ')) prefixes_.emplace(prefix);
  if (!config) return;
  const Graph& graph = config->graph();
  graph.for_each_reachable(config->root(), [&](Value value) {
    const Value type = graph.find(value, "model_type");
    if (!graph.is(type, Kind::string)) return;
    std::string name = types_.emplace_back(graph.text(type));
    std::ranges::replace(name, '-', '_');
    prefixes_.insert(std::move(name));
  });
}

const Place* BaseModel::find(std::string_view name) const {
  const auto found = places_.find(name);
  return found == places_.end() ? nullptr : &found->second;
}

void BaseModel::add(const std::string& name, Place place) {
  const auto matches = [&](const std::string& glob) { return glob_matches(glob, name); };
  const Transforms& options = job_.options;
  const bool is_kept = (options.include.empty() || std::ranges::any_of(options.include, matches)) &&
                       std::ranges::none_of(options.exclude, matches);
  places_.emplace(name, is_kept ? place : Place{Place::Origin::left_out});
}

bool BaseModel::has_module(std::string_view module) const {
  const std::string start = fmt::format("{}.", module);
  const auto first = places_.lower_bound(start);
  return first != places_.end() && first->first.starts_with(start);
}

// The path itself comes first. The loader adds the base prefix to a name that lacks it, and takes
// it off for a model without a head.
std::vector<std::string> BaseModel::spellings_of(const std::string& path) const {
  std::vector<std::string> spellings = {path};
  const auto note = [&](std::string spelling) {
    if (std::ranges::find(spellings, spelling) == spellings.end())
      spellings.push_back(std::move(spelling));
  };
  for (const auto& [in_memory, on_disk] : kMovedModules) {
    if (const auto rest = rest_after(path, in_memory)) note(fmt::format("{}{}", on_disk, *rest));
  }
  for (const std::string& prefix : prefixes_) {
    const auto rest = rest_after(path, prefix);
    if (!rest) {
      note(path_below(prefix, path));
    } else if (!rest->empty()) {
      note(std::string(rest->substr(1)));
    }
  }
  return spellings;
}

std::optional<std::string> BaseModel::name_on_disk(const std::string& name) const {
  const auto exists = [&](const std::string& each) { return places_.contains(each); };
  if (auto found = only_spelling(spellings_of(name), exists)) return found;
  // The oldest files have other names for the two parameters of a LayerNorm.
  const std::string_view old_name = name.ends_with("LayerNorm.weight") ? "gamma"
                                    : name.ends_with("LayerNorm.bias") ? "beta"
                                                                       : "";
  if (old_name.empty()) return std::nullopt;
  return only_spelling(spellings_of(path_below(parent_of(name), old_name)), exists);
}

std::optional<std::string> BaseModel::module_on_disk(const std::string& module) const {
  return only_spelling(spellings_of(module),
                       [&](const std::string& each) { return has_module(each); });
}

void BaseModel::fail_missing(const std::string& name) const {
  const std::string module(parent_of(name));
  if (const auto on_disk = module_on_disk(module); on_disk && last_part(name) == "weight")
    require_plain(path_below(*on_disk, "weight"));
  const Contents& contents = job_.contents;
  Message message = say("it changes {}, which {} does not have; ", quote(name),
                        contents.path.empty() ? "the base" : quote(contents.path));
  const auto ends_so = [&](const Named& each) { return ends_with_path(each.name, name); };
  if (const auto longer = std::ranges::find_if(tensors_, ends_so); longer != tensors_.end()) {
    const std::string root = longer->name.substr(0, longer->name.size() - name.size() - 1);
    message += say("there is {}", quote(longer->name),
                   use({{Option::root, quote(root)}}, "if that is the model"));
  } else if (!config && is_weight_of(name, kWordHeads)) {
    message +=
        "if it is tied to the embedding, the model's config.json must lie beside the weights";
  } else {
    message += nearest_names(contents.graph, contents.root, name);
  }
  fail_at(ErrorKind::usage, message);
}

void BaseModel::require_plain(const std::string& name) const {
  if (ambiguous_.contains(name)) fail_usage("the base has two tensors named {}", quote(name));
  const Place* place = find(name);
  const TensorNode* node = place != nullptr ? place->node : nullptr;
  bool is_quantized =
      node != nullptr && (node->layout == Layout::quantized || node->layout == Layout::blocks);
  if (last_part(name) == "weight") {
    for (const std::string_view part : split(kQuantizedParts, ' ')) {
      const Place* beside = find(path_below(parent_of(name), part));
      is_quantized |= beside != nullptr && beside->origin == Place::Origin::stored;
    }
    is_quantized |=
        !job_.options.dequantize && has_module(path_below(parent_of(name), "_packed_params"));
    is_quantized |=
        node != nullptr && node->layout == Layout::dense && item_size(node->view.dtype) == 1;
  }
  if (is_quantized) {
    fail_usage("it changes {}, which is quantized in the base", quote(name),
               use({{Option::dequantize, "DTYPE"}}, "to merge into plain weights"));
  }
  if (node != nullptr && (node->layout != Layout::dense || node->outsized))
    fail_unsupported("it changes {}, which is no plain tensor in the base", quote(name));
}

Value BaseModel::setting(std::string_view key) const {
  if (!config) return kAbsent;
  const Value value = config->find(key);
  return value != kAbsent ? value : config->find(path_below("text_config", key));
}

bool BaseModel::is_of_type(std::string_view types) const {
  return std::ranges::any_of(types_,
                             [&](const std::string& type) { return is_among(type, types); });
}

std::string_view BaseModel::own_type() const {
  if (!config) return {};
  const Value type = config->find("model_type");
  return config->graph().is(type, Kind::string) ? config->graph().text(type) : "";
}

bool BaseModel::has_row_per_word(const Tensor& tensor) const {
  const Value size = setting("vocab_size");
  return config && config->graph().is(size, Kind::integer) && !tensor.shape.empty() &&
         config->graph().integer(size) == tensor.shape[0];
}

}  // namespace ckpt::lora

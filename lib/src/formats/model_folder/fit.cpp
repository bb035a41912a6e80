#include "formats/model_folder/fit.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "formats/common/losses.h"
#include "formats/model_folder/ties.h"
#include "model/glob.h"

namespace ckpt {
namespace {

void refuse_wrappers(const Model& model) {
  const std::string_view loader = name_of(model.library);
  for (const Named& each : model.tensors) {
    const std::string first = each.name.substr(0, each.name.find('.'));
    if (first == "state_dict" || first == "model_state_dict" || first == "model_state") {
      fail_unsupported("{} would not find weights with names like {}", loader, quote(each.name),
                       use({{Option::root, first}}, "to take them without that prefix"));
    }
    for (const std::string_view level :
         {"_orig_mod.", "_fsdp_wrapped_module.", "_checkpoint_wrapped_module."}) {
      if (each.name.find(level) == std::string::npos) continue;
      fail_unsupported("{} would not find weights with names like {}", loader, quote(each.name),
                       use({{Option::rename, fmt::format("'{}='", level)}}, "to drop that level"));
    }
    if (model.library != Library::peft && each.name.starts_with("base_model.model.")) {
      fail_unsupported("{} is named as PEFT names it, and {} would not find it", quote(each.name),
                       loader, use({Option::lora}, "to merge an adapter into its base"),
                       use({Option::companions}, "with an adapter's folder to write an adapter"));
    }
  }
  if (std::ranges::all_of(model.tensors,
                          [](const Named& each) { return each.name.starts_with("module."); })) {
    fail_unsupported("{} would not find weights with names like {}", loader,
                     quote(model.tensors[0].name), use({{Option::strip_prefix, "module."}}));
  }
}

void refuse_other_framework(const Model& model) {
  const Contents& contents = model.contents;
  const Framework layout = layout_of(contents);
  const bool for_paddle = model.library == Library::paddlenlp;
  if (contents.orientation_chosen ||
      (for_paddle ? !is_torch_like(layout) : layout != Framework::paddle))
    return;
  fail_unsupported(
      "the config is for {}, but the weights come from {}, which lays out Linear layers the other "
      "way",
      name_of(model.library), for_paddle ? "torch" : "Paddle",
      use({{Option::preset, for_paddle ? "torch-to-paddle" : "paddle-to-torch"}}, "to port them"),
      use({{Option::preset, "none"}}, "if they are right as they are"));
}

// The loader would find none of these, and there may be no weights beside the config to tell.
void refuse_foreign_names(const Model& model) {
  constexpr std::string_view kFormats[] = {"flax", "gguf", "keras", "orbax", "tensorflow"};
  const auto* format =
      std::ranges::find_if(kFormats, [&](auto name) { return model.contents.came_from(name); });
  if (format == std::end(kFormats)) return;
  constexpr std::string_view kGlobs[] = {"*.kernel", "*:0", "*.vars.*", "blk.*",
                                         "token_embd.weight"};
  for (const Named& each : model.tensors) {
    if (std::ranges::none_of(kGlobs, [&](auto glob) { return glob_matches(glob, each.name); }))
      continue;
    fail_unsupported("{} is named as in {}, and {} would not find it", quote(each.name), *format,
                     name_of(model.library),
                     use({Option::rename}, "to port the names, and check the layouts too"));
  }
}

void refuse_rank_part(const Model& model) {
  const std::string* variant = find_pair(model.contents.properties, "variant");
  const Remedy merge = use({Option::ranks}, "and {rank} in the file's name to merge the parts");
  if (variant != nullptr && is_rank_variant(*variant))
    fail_unsupported("{} is one rank's part, and no whole model", quote(*variant), merge);
  const std::string key = "tensor_parallel_degree";
  const Value degree = model.config.find(key);
  const Graph& graph = model.config.graph();
  if (model.is_set(key) || !graph.is(degree, Kind::integer) || graph.integer(degree) <= 1 ||
      model.library != Library::paddlenlp)
    return;
  fail_unsupported("the config is for weights that are cut among {} ranks", graph.integer(degree),
                   merge, use({{Option::config, key + "=1"}}, "once they are whole"));
}

// Older files have these, and loaders compute them.
bool is_computed_buffer(std::string_view name) {
  return name.ends_with("attn.bias") || name.ends_with("attention.bias") ||
         name.ends_with("masked_bias") || name.ends_with("position_ids") ||
         name.ends_with("inv_freq");
}

/// Finds a tensor as transformers does, which adds or removes the base model's prefix.
class LoadedNames {
 public:
  LoadedNames(const Model& model, const OriginalWeights& original) {
    for (const Named& each : model.tensors) shapes_.emplace(each.name, &model.view(each).shape);
    if (model.library != Library::transformers && model.library != Library::paddlenlp) return;
    std::vector<std::string> prefixes = {"model.", "transformer."};
    if (const Value type = model.config.find("model_type");
        model.config.graph().is(type, Kind::string))
      prefixes.push_back(fmt::format("{}.", model.config.graph().text(type)));
    const auto prefix_of = [&](const auto& names) {
      const auto found = std::ranges::find_if(prefixes, [&](const std::string& prefix) {
        const auto next = names.lower_bound(prefix);
        return next != names.end() && next->first.starts_with(prefix);
      });
      return found == prefixes.end() ? "" : *found;
    };
    const std::string ours = prefix_of(shapes_);
    const std::string theirs = prefix_of(original.shapes);
    if (theirs.empty()) added_ = ours;
    if (ours.empty()) removed_ = theirs;
  }

  /// Null if there is no such tensor.
  const Shape* shape_of(const std::string& name) const {
    auto found = shapes_.find(name);
    if (found == shapes_.end() && name.starts_with(removed_))
      found = shapes_.find(added_ + name.substr(removed_.size()));
    return found == shapes_.end() ? nullptr : found->second;
  }

 private:
  std::map<std::string_view, const Shape*> shapes_;
  std::string added_;
  std::string removed_;
};

}  // namespace

void require_loadable(const Model& model) {
  if (model.tensors.empty()) fail_unsupported("hf cannot hold a checkpoint without tensors");
  refuse_wrappers(model);
  refuse_other_framework(model);
  refuse_foreign_names(model);
  refuse_rank_part(model);
}

void warn_of_misfits(const Model& model, const OriginalWeights& original,
                     std::vector<Warning>& warnings) {
  // Then the config describes another model than those weights do.
  if (model.is_set("model_type") || model.is_set("architectures") || model.is_set("_class_name"))
    return;
  const LoadedNames names(model, original);
  // Dequantizing and porting change names and shapes, so little can be told after them.
  const bool was_quantized = original.is_quantized;
  const bool is_ported = model.contents.ported_to != Framework::none &&
                         find_pair(model.contents.properties, "companions") == nullptr;
  if (is_ported) return;
  std::vector<std::string> missing;
  std::vector<std::string> reshaped;
  for (const auto& [name, shape] : original.shapes) {
    if (was_quantized && last_part(name) != "weight" && last_part(name) != "bias") continue;
    const Shape* now = names.shape_of(name);
    if (now == nullptr) {
      if (!is_computed_buffer(name) && !is_implied_by_tie(model, name)) missing.push_back(name);
    } else if (*now != shape && !was_quantized && model.settings.empty()) {
      reshaped.push_back(name);
    }
  }
  if (model.library == Library::peft && !missing.empty() &&
      missing.size() == original.shapes.size())
    fail_unsupported("{} has an adapter's config, and these are not that adapter's tensors",
                     quote(model.folder->path()),
                     use({{Option::companions, "DIR"}}, "to name the model's own folder"));
  if (!missing.empty()) {
    warnings.push_back(
        {"missing-weights", missing[0],
         fmt::format("the output lacks {}, which {} has; {} makes up the weights "
                     "that it does not find",
                     quote_some(missing), quote(model.folder->path()), name_of(model.library))});
  }
  // A vocabulary of a new size has warnings of its own.
  const Named* embedding = token_embedding(model.tensors);
  if (embedding != nullptr && std::ranges::count(reshaped, embedding->name) > 0) {
    const Shape& before = original.shapes.at(embedding->name);
    const Shape& after = model.view(*embedding).shape;
    std::erase_if(reshaped, [&](const std::string& name) {
      Shape resized = original.shapes.at(name);
      const auto axis = before.empty() ? resized.end() : std::ranges::find(resized, before[0]);
      if (axis != resized.end() && !after.empty()) *axis = after[0];
      return resized == *names.shape_of(name);
    });
  }
  if (reshaped.empty()) return;
  warnings.push_back(
      make_warning("changed-shapes", reshaped[0],
                   say("the shape of {} is not what it is in {}, so the config may not fit",
                       quote_some(reshaped), quote(model.folder->path()),
                       use({Option::config}, "to change that too"))));
}

}  // namespace ckpt

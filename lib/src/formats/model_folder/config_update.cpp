#include "formats/model_folder/config_update.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "formats/model_folder/companions.h"
#include "formats/model_folder/ties.h"
#include "model/value_text.h"

namespace ckpt {
namespace {

// The places of all entries with one of these keys, at any depth outside a quantizer's settings.
void find_keys(const Graph& graph, Value dict, const std::string& prefix,
               std::initializer_list<std::string_view> keys, std::vector<std::string>& found) {
  graph.for_each_entry(dict, [&](Value key, Value value) {
    const std::string_view text = graph.text(key);
    if (text.find('.') != std::string_view::npos) return;
    if (std::ranges::count(keys, text) > 0) {
      found.push_back(fmt::format("{}{}", prefix, text));
    } else if (graph.is(value, Kind::dict) && text.find("quant") == std::string_view::npos &&
               text != "compression_config") {
      find_keys(graph, value, fmt::format("{}{}.", prefix, text), keys, found);
    }
  });
}

std::vector<std::string> places_of(const ModelConfig& config,
                                   std::initializer_list<std::string_view> keys) {
  std::vector<std::string> found;
  find_keys(config.graph(), config.root(), "", keys, found);
  return found;
}

std::optional<DType> most_used(const DTypeCounts& counts) {
  const auto most = std::ranges::max_element(counts, {}, &DTypeCounts::value_type::second);
  return most == counts.end() || most->second == 0 ? std::nullopt : std::optional(most->first);
}

std::optional<DType> dtype_to_load_in(const Model& model, const OriginalWeights& original) {
  const DTypeCounts counts = count_dtypes(model.contents.graph, model.tensors, model.library);
  // For a mixture that the conversion leaves as it was, the config's choice stands.
  for (const auto& [dtype, count] : counts) {
    const auto states = [&, name = to_string(dtype)](std::string_view key) {
      return model.config.graph().is_string(model.config.find(key), name);
    };
    if (counts == original.dtypes && (states("dtype") || states("torch_dtype"))) return dtype;
  }
  if (!original.is_quantized || has_quantized_tensors(model)) return most_used(counts);
  // The dequantized weights have the dtype that was asked for, whatever the embedding has.
  DTypeCounts gained = counts;
  for (const auto& [dtype, count] : original.dtypes)
    gained[dtype] -= std::min(gained[dtype], count);
  return most_used(most_used(gained) ? gained : counts);
}

void update_dtypes(Model& model, const OriginalWeights& original) {
  ModelConfig& config = model.config;
  const Graph& graph = config.graph();
  const std::optional<DType> dtype = dtype_to_load_in(model, original);
  std::string wanted = dtype ? fmt::format("\"{}\"", to_string(*dtype)) : "";
  bool is_stated = false;
  for (const std::string_view key : {"torch_dtype", "dtype"}) {
    // Loaders differ in which of the two they prefer, so the user's choice goes into both.
    if (model.is_set(key)) wanted = to_json(graph, config.find(key));
    is_stated |= model.is_set(key) || graph.is(config.find(key), Kind::string);
  }
  if (wanted.empty()) return;
  for (const std::string& place : places_of(config, {"dtype", "torch_dtype"})) {
    const Value old = config.find(place);
    if (model.is_set(place) || !graph.is(old, Kind::string)) continue;
    // Further down, such a key can also be about something else.
    if (place.find('.') == std::string::npos ||
        graph.text(old).find("float") != std::string_view::npos)
      config.set(place, wanted);
  }
  // Without the key, transformers takes the dtype of whichever tensor comes first, and PaddleNLP
  // float32. diffusers reads no such key.
  const DType before = model.library == Library::paddlenlp
                           ? DType::float32
                           : most_used(original.dtypes).value_or(DType::float32);
  if (is_stated || model.library == Library::diffusers || dtype == before) return;
  if (config.find("torch_dtype") != kAbsent) config.set("torch_dtype", wanted);
  if (config.find("torch_dtype") == kAbsent || config.find("dtype") != kAbsent)
    config.set("dtype", wanted);
}

bool has_narrow_weights(const Model& model) {
  return std::ranges::any_of(model.tensors, [&](const Named& each) {
    const Tensor& view = model.view(each);
    const bool is_mask = view.dtype == DType::boolean || last_part(each.name).ends_with("bias");
    return (item_size(view.dtype) == 1 && !is_mask && !view.shape.empty()) ||
           (view.dtype == DType::int32 && view.shape.size() >= 2);
  });
}

void update_quantization(Model& model, std::vector<Warning>& warnings) {
  ModelConfig& config = model.config;
  std::vector<std::string> places =
      places_of(config, {"quantization_config", "compression_config"});
  std::erase_if(places, [&](const std::string& place) {
    return !config.graph().is(config.find(place), Kind::dict);
  });
  const auto scale = std::ranges::find_if(model.tensors, [](const Named& each) {
    return is_quantization_part(each.name) && last_part(each.name) != "k_scale" &&
           last_part(each.name) != "v_scale";
  });
  const bool has_scales = scale != model.tensors.end();
  const bool is_narrow = has_narrow_weights(model);
  if (places.empty()) {
    const bool is_described_elsewhere = std::ranges::any_of(
        quantizer_files(), [&](const std::string& file) { return model.folder->has_file(file); });
    if (!has_scales || !is_narrow || is_described_elsewhere) return;
    return warnings.push_back(make_warning(
        "quantization", scale->name,
        say("{} belongs to a quantized weight, but the config has no quantization_config, so the "
            "loader will ignore it",
            quote(scale->name), use({{Option::dequantize, "DTYPE"}}, "to get plain weights"))));
  }
  if (has_scales && !is_narrow) {
    return warnings.push_back(make_warning(
        "quantization", scale->name,
        say("the config's {} stays, since scales such as {} are there, but no weight has a "
            "quantized dtype",
            places[0], quote(scale->name),
            use({{Option::dequantize, "DTYPE"}}, "instead of a cast to get plain weights"))));
  }
  if (has_quantized_tensors(model)) return;
  for (const std::string& place : places) {
    const bool stays = model.is_set(place);
    if (!stays) config.erase(place);
    warnings.push_back(
        {"quantization", place,
         fmt::format(fmt::runtime(stays ? "no tensor is quantized, but {} says so"
                                        : "no tensor is quantized, so {} is removed"),
                     printable(place))});
  }
}

void update_vocabulary(Model& model, const OriginalWeights& original,
                       std::vector<Warning>& warnings) {
  ModelConfig& config = model.config;
  const Named* embedding = token_embedding(model.tensors);
  const std::string key =
      config.find("text_config.vocab_size") != kAbsent ? "text_config.vocab_size" : "vocab_size";
  if (embedding == nullptr || model.view(*embedding).shape.size() != 2 ||
      !config.graph().is(config.find(key), Kind::integer))
    return;
  const std::int64_t rows = model.view(*embedding).shape[0];
  const std::int64_t stated = config.graph().integer(config.find(key));
  const auto old = original.shapes.find(embedding->name);
  const bool is_known = old != original.shapes.end() && old->second.size() == 2;
  const std::int64_t old_rows = is_known ? old->second[0] : stated;
  // Some models add rows of their own to the size that their config states.
  if (is_known && old_rows == rows && !model.is_set(key)) return;
  if (rows != stated) {
    const std::string fact = fmt::format("{} has {} rows, and not the config's {}",
                                         quote(embedding->name), rows, stated);
    const bool is_certain = is_known && old_rows == stated && !model.is_set(key);
    if (is_certain) config.set(key, std::to_string(rows));
    warnings.push_back(make_warning(
        "vocab-size", key,
        is_certain ? say("{}, so {} is set to {}", fact, key, rows)
                   : say("{}", fact, use({{Option::config, fmt::format("{}={}", key, rows)}}))));
  }
  for (const Named& each : model.tensors) {
    const Shape& shape = model.view(each).shape;
    const bool is_per_token = is_head_name(each.name) || each.name.ends_with("lm_head.bias") ||
                              each.name.ends_with("predictions.bias") ||
                              each.name == "vocab_projector.bias" ||
                              each.name == "final_logits_bias";
    if (!is_per_token || old_rows == rows || std::ranges::count(shape, rows) > 0) continue;
    warnings.push_back({"vocab-size", each.name,
                        fmt::format("{} has the shape {}, which does not fit {} tokens, so the "
                                    "folder will not load; resize it too",
                                    quote(each.name), format_shape(shape), rows)});
  }
}

}  // namespace

bool has_quantized_tensors(const Model& model) {
  return has_narrow_weights(model) || std::ranges::any_of(model.tensors, [](const Named& each) {
           return is_quantization_part(each.name);
         });
}

void update_config(Model& model, const OriginalWeights& original, std::vector<Warning>& warnings) {
  if (model.library == Library::peft) return;
  if (model.is_set(kNamedWeights))
    fail_usage("{} cannot be set, since hf writes the weights under their usual names",
               Setting(Option::config, std::string(kNamedWeights)));
  model.config.erase(kNamedWeights);
  // The key marks a folder as PaddleNLP's.
  if (model.library == Library::paddlenlp && model.config_file == kModelConfig &&
      model.config.find("paddlenlp_version") == kAbsent)
    model.config.set("paddlenlp_version", "null");
  if (model.library == Library::transformers && model.contents.ported_to == Framework::torch)
    model.config.erase("paddlenlp_version");
  update_dtypes(model, original);
  update_quantization(model, warnings);
  if (model.library == Library::diffusers) return;
  update_vocabulary(model, original, warnings);
  settle_tie_flag(model, warnings);
}

}  // namespace ckpt

#include "transform/lora/adapter.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/integrity.h"
#include "ckpt/files.h"
#include "formats/registry.h"
#include "model/names.h"
#include "storage/location.h"
#include "storage/text_file.h"
#include "transform/lora/known_names.h"

namespace ckpt::lora {
namespace {

constexpr std::string_view kKeyPrefix = "base_model.model.";
constexpr std::string_view kConfigFile = "adapter_config.json";

// What the file holds for one module.
struct LayerParts {
  std::optional<Tensor> a, b, embedding_a, embedding_b, bias, magnitude;
};

struct PartSuffix {
  std::string_view suffix;
  std::optional<Tensor> LayerParts::*part;
};

constexpr PartSuffix kPartSuffixes[] = {
    {".lora_A.weight", &LayerParts::a},
    {".lora_B.weight", &LayerParts::b},
    {".lora_embedding_A", &LayerParts::embedding_a},
    {".lora_embedding_B", &LayerParts::embedding_b},
    {".lora_B.bias", &LayerParts::bias},
    {".lora_magnitude_vector", &LayerParts::magnitude},
    {".lora_magnitude_vector.weight", &LayerParts::magnitude},
};

bool has_level(std::string_view path, std::string_view level) {
  const std::vector<std::string_view> levels = split(path, '.');
  return std::ranges::find(levels, level) != levels.end();
}

std::string without_wrappers(std::string_view path) {
  std::vector<std::string> kept;
  for (const std::string_view level : split(path, '.')) {
    if (!is_among(level, "base_layer original_module modules_to_save")) kept.emplace_back(level);
  }
  return join(kept, ".");
}

AdapterConfig read_adapter_config(const Location& place) {
  if (place.type() == PathType::missing)
    fail(ErrorKind::io, "{} takes the folder of an adapter, and there is none", Option::lora);
  if (place.type() != PathType::folder) {
    fail_usage("{} takes the folder that holds {} and the adapter's weights, and not a file",
               Option::lora, kConfigFile);
  }
  const Location file = locate(*place.as_folder(), kConfigFile);
  if (file.type() != PathType::file)
    fail_usage("it has no {}, so it is not the folder of a PEFT adapter", kConfigFile);
  return AdapterConfig(
      {file.path, in_user_file(file.path, [&] { return read_text(*file.open()); })});
}

Contents read_adapter_weights(const Folder& folder) {
  for (const char* name : {"adapter_model.safetensors", "adapter_model.bin"}) {
    const Location file = locate(folder, name);
    if (file.type() != PathType::missing) return read_contents(file.path, {});
  }
  fail_usage("it has neither adapter_model.safetensors nor adapter_model.bin");
}

void sort_tensor(std::string_view key, const Tensor& tensor,
                 std::map<std::string, LayerParts>& layers, std::vector<SavedTensor>& saved) {
  if (!key.starts_with(kKeyPrefix)) {
    fail_unsupported("{} does not start with {}, as the names in a PEFT adapter do", quote(key),
                     quote(kKeyPrefix));
  }
  const std::string_view name = key.substr(kKeyPrefix.size());
  for (const auto& [suffix, part] : kPartSuffixes) {
    if (!name.ends_with(suffix)) continue;
    if (family(tensor.dtype) != Family::floating || !is_numeric(tensor.dtype))
      fail_unsupported("{} is {}, and not floating-point", quote(key), to_string(tensor.dtype));
    std::optional<Tensor>& place = layers[without_suffix(name, suffix)].*part;
    if (place) fail_usage("it holds {} twice", quote(key));
    place = tensor;
    return;
  }
  for (const std::string_view level : split(name, '.')) {
    if (level.starts_with("lora_") || level == "token_adapter")
      fail_unsupported("{} is no part of a plain LoRA adapter, and cannot be merged", quote(key));
  }
  saved.push_back({without_wrappers(name), tensor,
                   has_level(name, "base_layer") || has_level(name, "original_module")});
}

void require_fitting_pair(const AdaptedLayer& layer) {
  const Shape& a = layer.a.shape;
  const Shape& b = layer.b.shape;
  const bool has_axes = a.size() >= 2 && b.size() == a.size() && a[0] > 0 && b[1] > 0 &&
                        (!layer.is_embedding || a.size() == 2) &&
                        std::all_of(b.begin() + 2, b.end(), [](auto size) { return size == 1; });
  if (has_axes && a[0] == b[1]) return;
  if (has_axes && a.size() > 2 && a[0] % b[1] == 0) {
    fail_unsupported("{} is a grouped convolution, which PEFT cannot merge either",
                     quote(layer.module));
  }
  fail_usage("A and B of {} do not fit each other: they are {} and {}", quote(layer.module),
             format_shape(a), format_shape(b));
}

// The config decides what PEFT loads, so a vector that it does not announce would be passed over.
void require_vector(const AdaptedLayer& layer, const std::optional<Tensor>& vector,
                    std::string_view name, std::string_view setting, bool is_expected) {
  if (vector.has_value() != is_expected) {
    fail_usage("{} has {} {}, but the config's {} is {}", quote(layer.module), vector ? "a" : "no",
               name, setting, is_expected);
  }
  if (vector && std::cmp_not_equal(element_count(vector->shape), layer.b.shape[0])) {
    fail_usage("the {} of {} is {}, but the layer has {} outputs", name, quote(layer.module),
               format_shape(vector->shape), layer.b.shape[0]);
  }
}

AdaptedLayer layer_from(const std::string& path, const LayerParts& parts,
                        const LayerSettings& settings, const AdapterConfig& config) {
  const bool is_embedding = parts.embedding_a || parts.embedding_b;
  const std::optional<Tensor>& a = is_embedding ? parts.embedding_a : parts.a;
  const std::optional<Tensor>& b = is_embedding ? parts.embedding_b : parts.b;
  if (is_embedding && (parts.a || parts.b))
    fail_usage("{} is adapted both as an embedding and as a linear layer", quote(path));
  if (!a || !b) {
    fail_usage("{} lacks its lora_{}{}", quote(path), is_embedding ? "embedding_" : "",
               a ? "B" : "A");
  }
  AdaptedLayer layer{without_wrappers(path), is_embedding, *a, *b, 1, parts.bias, parts.magnitude};
  require_fitting_pair(layer);
  require_vector(layer, layer.magnitude, "lora_magnitude_vector", "use_dora",
                 config.flag("use_dora"));
  require_vector(layer, layer.bias, "lora_B.bias", "lora_bias",
                 config.flag("lora_bias") && !is_embedding);
  const auto rank = static_cast<double>(a->shape[0]);
  if (settings.rank.value_or(rank) != rank) {
    fail_usage(
        "{} has the rank {}, but r and rank_pattern give it {}, so {} may be that of "
        "another adapter",
        quote(layer.module), a->shape[0], settings.rank.value_or(rank), kConfigFile);
  }
  layer.scale = settings.alpha / (config.flag("use_rslora") ? std::sqrt(rank) : rank);
  return layer;
}

void take_tensors(const Contents& file, Adapter& adapter) {
  std::map<std::string, LayerParts> layers;
  for_each_leaf(file.graph, file.root, [&](const std::string& name, Value value) {
    if (file.graph.is(value, Kind::dict) && value == file.root) return;
    if (!file.graph.is(value, Kind::tensor) || file.graph.tensor(value).layout != Layout::dense ||
        file.graph.tensor(value).outsized)
      fail_unsupported("{} is not a plain tensor, and cannot be merged", quote(name));
    sort_tensor(name, file.graph.tensor(value).view, layers, adapter.saved);
  });
  if (layers.empty() && adapter.saved.empty())
    fail_usage("it holds no tensors, so the adapter's save has failed");

  std::vector<std::string> targets;
  targets.reserve(layers.size());
  // The `out_proj` inside a MultiheadAttention has the settings of that.
  for (const auto& layer : layers)
    targets.push_back(layer.first.substr(0, layer.first.find(".base_layer.")));
  const std::vector<LayerSettings> settings = adapter.config.settings_of(targets);
  adapter.layers.reserve(layers.size());
  for (const auto& [path, parts] : layers)
    adapter.layers.push_back(
        layer_from(path, parts, settings[adapter.layers.size()], adapter.config));
}

}  // namespace

Adapter open_adapter(const std::string& path, Contents& base) {
  if (path.empty()) fail_usage("{} takes the folder of an adapter, and is empty", Option::lora);
  const Location place = resolve(path);
  return in_file(place.path, [&] {
    Adapter adapter{place.path, read_adapter_config(place)};
    const Contents file = read_adapter_weights(*place.as_folder());
    require_finished_and_typed(file);
    in_file(file.path, [&] { take_tensors(file, adapter); });
    for (const Warning& warning : file.warnings) {
      base.warn(warning.kind, warning.name,
                say("{}: {}", printable(without_secrets(file.path)),
                    Message(warning.message, warning.wording)));
    }
    base.checksums.insert(base.checksums.end(), file.checksums.begin(), file.checksums.end());
    return adapter;
  });
}

}  // namespace ckpt::lora

#include "transform/quantized/settings.h"

#include <algorithm>
#include <initializer_list>

#include "base/error.h"
#include "base/text.h"
#include "formats/common/model_config.h"
#include "formats/model_folder/model.h"
#include "formats/model_folder/reading.h"
#include "model/expect.h"
#include "storage/location.h"
#include "storage/path.h"
#include "storage/text_file.h"

namespace ckpt::quantized {
namespace {

/// Reads one `quantization_config`.
class SettingsReader {
 public:
  SettingsReader(const Graph& graph, Value root, Settings& settings)
      : graph_(graph), root_(root), settings_(settings) {}

  void read(std::string_view default_method = {}) {
    std::string method = text(root_, "quant_method");
    if (method.empty()) method = default_method;
    // Older configs of these two name no method.
    if (method.empty() && (is_on(root_, "load_in_8bit") || is_on(root_, "load_in_4bit")))
      method = "bitsandbytes";
    if (method.empty() && is_on(root_, "quant_algo")) method = "modelopt";
    if (method.empty()) return;
    require_one_of("the quantization method", method,
                   {"awq", "bitsandbytes", "compressed-tensors", "fbgemm_fp8", "fp8", "gptq",
                    "modelopt", "mxfp4", "mxfp8"});
    if (method == "fp8" || method == "mxfp8") read_fp8(method == "mxfp8");
    if (method == "compressed-tensors") read_compressed_tensors();
    if (method == "gptq") read_gptq();
    if (method == "awq") read_awq();
    if (method == "modelopt") {
      require_one_of("the ModelOpt algorithm", text(root_, "quant_algo"),
                     {"fp8", "fp8_pb_wo", "fp8_per_channel_per_token", "mixed_precision", "mxfp8",
                      "nvfp4", "w4a16_nvfp4"});
    }
    settings_.methods.insert(method == "mxfp8" ? "fp8" : method);
  }

 private:
  // As Python would take it in an `if`.
  bool is_on(Value dict, std::string_view key) const {
    const Value value = graph_.find(dict, key);
    if (value == kAbsent || graph_.is(value, Kind::none)) return false;
    if (graph_.is(value, Kind::boolean)) return graph_.integer(value) != 0;
    return !graph_.is(value, Kind::dict) || !graph_.items(value).empty();
  }

  std::string text(Value dict, std::string_view key) const {
    return is_on(dict, key) ? lowercase(expect_string(graph_, graph_.find(dict, key), key)) : "";
  }

  // The first key is the older one, which wins.
  std::string either_text(std::string_view key, std::string_view other) const {
    return text(root_, is_on(root_, key) ? key : other);
  }

  std::uint64_t positive(Value value, std::string_view key) const {
    const std::int64_t number = expect_integer(graph_, value, key);
    if (number <= 0) fail_usage("{} must be positive, not {}", key, number);
    return static_cast<std::uint64_t>(number);
  }

  static void require_one_of(std::string_view what, const std::string& found,
                             std::initializer_list<std::string_view> known) {
    if (found.empty() || std::ranges::count(known, found) > 0) return;
    fail_unsupported("{} does not support {} {}, only: {}", Option::dequantize, what, quote(found),
                     join({known.begin(), known.end()}, ", "));
  }

  void refuse_if_on(std::string_view key, std::string_view what) const {
    if (is_on(root_, key))
      fail_unsupported("{} does not support {} ({})", Option::dequantize, what, key);
  }

  void add_block(Value dict, std::string_view key) {
    if (!is_on(dict, key)) return;
    const std::span<const Value> sides = expect_sequence(graph_, graph_.find(dict, key), key);
    if (sides.size() != 2) fail_usage("{} must be two numbers", key);
    settings_.blocks.emplace(positive(sides[0], key), positive(sides[1], key));
  }

  void add_group(Value dict, std::string_view key) {
    if (!is_on(dict, key)) return;
    const Value size = graph_.find(dict, key);
    const bool is_whole_row = expect_integer(graph_, size, key) == -1;
    settings_.blocks.emplace(1, is_whole_row ? UINT64_MAX : positive(size, key));
  }

  void add_bits(Value dict, std::string_view key, std::initializer_list<std::string_view> known) {
    if (!is_on(dict, key)) return;
    const std::uint64_t bits = positive(graph_.find(dict, key), key);
    require_one_of("this number of bits:", std::to_string(bits), known);
    settings_.bits.insert(static_cast<unsigned>(bits));
  }

  void read_fp8(bool is_mx) {
    add_block(root_, "weight_block_size");
    // What transformers takes if the key is missing.
    if (graph_.find(root_, "weight_block_size") == kAbsent)
      settings_.blocks.insert(is_mx ? BlockSize{1, 32} : BlockSize{128, 128});
  }

  void require_known_format(Value dict) const {
    require_one_of(
        "the compressed-tensors format", text(dict, "format"),
        {"dense", "float-quantized", "int-quantized", "mixed-precision", "mxfp4-pack-quantized",
         "mxfp8-quantized", "naive-quantized", "nvfp4-pack-quantized", "pack-quantized"});
  }

  void read_compressed_tensors() {
    require_known_format(root_);
    require_one_of("the sparse format", text(graph_.find(root_, "sparsity_config"), "format"),
                   {"dense"});
    refuse_if_on("transform_config", "rotated weights");
    if (!is_on(root_, "config_groups")) return;
    const Value groups = expect_dict(graph_, graph_.find(root_, "config_groups"), "config_groups");
    graph_.for_each_entry(groups, [&](Value /*name*/, Value group) {
      require_known_format(group);
      const Value weights = graph_.find(group, "weights");
      if (!graph_.is(weights, Kind::dict)) return;
      require_one_of("the type of weights", text(weights, "type"), {"float", "int"});
      if (text(weights, "type") != "float")
        add_bits(weights, "num_bits", {"1", "2", "3", "4", "5", "6", "7", "8"});
      add_block(weights, "block_structure");
      add_group(weights, "group_size");
      const bool symmetric =
          graph_.find(weights, "symmetric") == kAbsent || is_on(weights, "symmetric");
      (symmetric ? settings_.some_symmetric : settings_.some_asymmetric) = true;
    });
  }

  void read_gptq() {
    const std::string layout = either_text("checkpoint_format", "format");
    require_one_of("the GPTQ layout", layout, {"gptq", "gptq_v2"});
    refuse_if_on("is_marlin_format", "the Marlin layout");
    refuse_if_on("rotation", "rotated weights");
    settings_.is_gptq_v2 = layout == "gptq_v2";
    settings_.reorders_inputs = is_on(root_, "desc_act");
    const auto add_sizes = [&](Value /*pattern*/, Value dict) {
      add_bits(dict, "bits", {"2", "3", "4", "8"});
      add_group(dict, "group_size");
    };
    add_sizes(kAbsent, root_);
    // Other sizes for some layers.
    if (const Value layers = graph_.find(root_, "dynamic"); graph_.is(layers, Kind::dict))
      graph_.for_each_entry(layers, add_sizes);
  }

  void read_awq() {
    require_one_of("the AWQ layout", either_text("version", "format"), {"gemm"});
    if (text(root_, "backend") == "llm-awq") require_one_of("the AWQ layout", "llm-awq", {"gemm"});
    for (const std::string_view key : {"bits", "w_bit"}) add_bits(root_, key, {"4"});
    for (const std::string_view key : {"group_size", "q_group_size"}) add_group(root_, key);
  }

  const Graph& graph_;
  Value root_;
  Settings& settings_;
};

// A model of several parts has a config for each inside its own.
void read_nested(const Graph& graph, Value dict, const std::string& prefix, Settings& settings,
                 std::vector<std::string>& keys_read) {
  graph.for_each_entry(dict, [&](Value key, Value value) {
    const std::string_view name = graph.text(key);
    if (name == "quantization_config" || name == "compression_config") {
      SettingsReader(graph, value, settings).read();
      keys_read.push_back(fmt::format("{}{}", prefix, name));
    } else if (name == "model_type" && graph.is(value, Kind::string)) {
      settings.model_types.emplace(graph.text(value));
    } else if (graph.is(value, Kind::dict)) {
      read_nested(graph, value, fmt::format("{}{}.", prefix, name), settings, keys_read);
    }
  });
}

// These producers once kept their settings in a file of their own.
void read_own_file(const Folder& folder, Settings& settings) {
  constexpr std::pair<const char*, std::string_view> kFiles[] = {
      {"quantize_config.json", "gptq"},
      {"quant_config.json", "awq"},
      {"hf_quant_config.json", "modelopt"},
  };
  for (const auto& [name, method] : kFiles) {
    const Location file = locate(folder, name);
    if (file.type() != PathType::file) continue;
    in_user_file(file.path, [&, own_method = method] {
      const ModelConfig own(file.path, read_text(*file.open()));
      const Value nested = own.find("quantization");
      SettingsReader(own.graph(), nested != kAbsent ? nested : own.root(), settings)
          .read(own_method);
    });
    settings.path = file.path;
    return;
  }
}

// Returns the keys of the settings.
std::vector<std::string> read_model_config(const ModelConfig& config, Settings& settings) {
  std::vector<std::string> keys;
  settings.path = config.path();
  in_user_file(settings.path,
               [&] { read_nested(config.graph(), config.root(), "", settings, keys); });
  return keys;
}

// A pipeline has a config for each component, whose tensors are under its name.
void read_components(const Folder& pipeline, const Contents& contents, Settings& settings) {
  std::set<std::string> components;
  for (const Named& tensor : named_tensors(contents.graph, contents.root))
    components.insert(tensor.name.substr(0, tensor.name.find('.')));
  for (const std::string& name : pipeline.names()) {
    if (components.contains(name) && pipeline.has_file(join_path(name, kModelConfig)))
      read_model_config(read_config(*pipeline.child(name), kModelConfig), settings);
  }
}

void read_folder_settings(const std::string& path, const Contents& contents, Settings& settings) {
  if (path.empty() || !settings.methods.empty()) return;
  const FolderPtr folder = open_model_folder(contents, path);
  if (is_pipeline(*folder)) return read_components(*folder, contents, settings);
  if (path != contents.model_folder && folder->has_file(kModelConfig))
    read_model_config(read_config(*folder, kModelConfig), settings);
  if (settings.methods.empty()) read_own_file(*folder, settings);
}

}  // namespace

Settings take_settings(Contents& contents) {
  Settings settings;
  if (std::optional<ModelConfig> config = ModelConfig::of(contents)) {
    const std::vector<std::string> keys = read_model_config(*config, settings);
    for (const std::string& key : keys) config->erase(key);
    if (!keys.empty()) config->store_in(contents);
  }
  read_folder_settings(contents.model_folder, contents, settings);
  // The companion files may be those of the plain model.
  read_folder_settings(own_model_folder(contents), contents, settings);
  return settings;
}

}  // namespace ckpt::quantized

#include "transform/lora/adapter_config.h"

#include <re2/re2.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/suggestion.h"
#include "base/text.h"
#include "model/value_text.h"
#include "transform/lora/known_names.h"

namespace ckpt::lora {
namespace {

// Those that the merge uses, and those that matter only while an adapter is made or trained.
constexpr std::string_view kUnderstoodKeys =
    "peft_type task_type r lora_alpha rank_pattern alpha_pattern use_rslora use_dora lora_bias "
    "fan_in_fan_out modules_to_save ensure_weight_tying init_lora_weights "
    "auto_mapping base_model_name_or_path revision peft_version inference_mode runtime_config "
    "target_modules exclude_modules layers_to_transform layers_pattern bias lora_dropout "
    "merge_weights megatron_core qalora_group_size "
    "loftq_config eva_config corda_config astra_config lora_ga_config";

struct RefusedKey {
  std::string_view key;
  std::string_view meaning;
};

constexpr RefusedKey kRefusedKeys[] = {
    {"layer_replication", "it belongs to a model whose layers are repeated and renumbered"},
    {"alora_invocation_tokens", "aLoRA applies to some tokens only, which no weight can do"},
    {"use_qalora", "QA-LoRA pools the inputs of a layer"},
    {"use_bdlora", "BD-LoRA has block-diagonal factors"},
    {"arrow_config", "Arrow chooses among adapters for each token"},
    {"kasa_config", "KaSA cuts the rank of the base, and has a third factor"},
    {"velora_config", "VeLoRA is not plain LoRA"},
    {"monteclora_config", "MonteCLoRA is not plain LoRA"},
    {"megatron_config", "it belongs to Megatron's parallel layers"},
    {"target_parameters", "it adapts parameters, such as stacked experts, and not layers"},
    {"trainable_token_indices", "it replaces single rows of an embedding"},
};

// PEFT's settings are off unless they are asked for.
bool is_switched_off(const Graph& graph, Value value) {
  if (value == kAbsent || graph.is(value, Kind::none)) return true;
  if (graph.is(value, Kind::boolean)) return graph.integer(value) == 0;
  return (graph.is(value, Kind::list) || graph.is(value, Kind::dict)) && graph.items(value).empty();
}

std::string shown_value(const Graph& graph, Value value) {
  constexpr std::size_t kLongest = 60;
  if (graph.is(value, Kind::string)) return quote(graph.text(value));
  const std::string text = start_of_json(graph, value);
  return text.size() <= kLongest ? printable(text) : fmt::format("a {}", type_name(graph, value));
}

}  // namespace

AdapterConfig::AdapterConfig(ModelConfig json) : json_(std::move(json)) {
  const Graph& graph = json_.graph();
  in_file(json_.path(), [&] {
    require_plain_lora();
    require_plain_start();
    const Value task = json_.find("task_type");
    if (graph.is(task, Kind::string)) task_ = graph.text(task);
    const Value saved = json_.find("modules_to_save");
    if (is_switched_off(graph, saved)) return;
    const auto is_name = [&](Value item) { return graph.is(item, Kind::string); };
    if (!graph.is(saved, Kind::list) || !std::ranges::all_of(graph.items(saved), is_name))
      fail_usage("modules_to_save is {}, and not a list of names", shown_value(graph, saved));
    for (const Value item : graph.items(saved)) saved_modules_.emplace_back(graph.text(item));
  });
}

void AdapterConfig::require_plain_lora() const {
  const Graph& graph = json_.graph();
  const Value type = json_.find("peft_type");
  if (type == kAbsent) fail_usage("it has no peft_type, so it is not the config of a PEFT adapter");
  if (!graph.is_string(type, "LORA")) {
    fail_unsupported("peft_type is {}, and only 'LORA' can be merged", shown_value(graph, type),
                     merge_in_peft());
  }
  graph.for_each_entry(json_.root(), [&](Value key, Value value) {
    const std::string_view name = graph.text(key);
    if (is_switched_off(graph, value) || is_among(name, kUnderstoodKeys)) return;
    for (const RefusedKey& refused : kRefusedKeys) {
      if (refused.key != name) continue;
      fail_unsupported("an adapter with {} cannot be merged: {}", name, refused.meaning);
    }
    const std::vector<std::string_view> known = split(kUnderstoodKeys, ' ');
    const std::string suggestion = suggestion_clause(name, {known.begin(), known.end()});
    fail_unsupported("the unknown setting {} is {}, which may change how the adapter is merged{}",
                     quote(name), shown_value(graph, value),
                     suggestion.empty() ? "; remove it if it does not" : suggestion);
  });
}

void AdapterConfig::require_plain_start() const {
  const Graph& graph = json_.graph();
  const Value value = json_.find("init_lora_weights");
  if (is_switched_off(graph, value) || graph.is(value, Kind::boolean)) return;
  const std::string start = graph.is(value, Kind::string) ? lowercase(graph.text(value)) : "";
  if (is_among(start, "gaussian eva orthogonal mica nora")) return;
  const bool converts = start.starts_with("pissa") || is_among(start, "olora corda astra lora_ga");
  fail_unsupported(
      "init_lora_weights is {}, so the adapter {} to a base that its initialisation changed",
      shown_value(graph, value), converts || start == "loftq" ? "belongs" : "may belong",
      converts ? advice("PEFT's save_pretrained makes a plain adapter of it when given "
                        "path_initial_model_for_weight_conversion")
               : merge_in_peft());
}

bool AdapterConfig::flag(std::string_view key) const {
  const Graph& graph = json_.graph();
  const Value value = json_.find(key);
  if (value == kAbsent || graph.is(value, Kind::none)) return false;
  if (graph.is(value, Kind::boolean)) return graph.integer(value) != 0;
  fail_at(ErrorKind::usage, say("{} is {}, and not true or false", key, shown_value(graph, value)),
          json_.path());
}

std::optional<double> AdapterConfig::number(Value value, std::string_view what) const {
  const Graph& graph = json_.graph();
  if (value == kAbsent) return std::nullopt;
  if (graph.is(value, Kind::integer) && graph.flavor(value) != Flavor::big)
    return static_cast<double>(graph.integer(value));
  if (graph.is(value, Kind::real) && std::isfinite(graph.real(value))) return graph.real(value);
  fail_usage("{} is {}, and not a finite number", what, shown_value(graph, value));
}

// The first pattern wins that matches all of a module's path, or all that follows one of its dots.
std::vector<std::optional<double>> AdapterConfig::numbers_for(
    const std::vector<std::string>& modules, std::string_view key,
    std::string_view patterns_key) const {
  const Graph& graph = json_.graph();
  const Value patterns = json_.find(patterns_key);
  std::vector<std::optional<double>> numbers(modules.size());
  const auto try_pattern = [&](Value pattern, Value value) {
    const std::string_view text = graph.text(pattern);
    const RE2 regex(fmt::format(R"(^(?:(.*\.)?({})$))", text), RE2::Quiet);
    // RE2 takes these two for something else than Python does.
    if (!regex.ok() || text.find("{,") != text.npos || text.find("[:") != text.npos) {
      fail_unsupported("{} has the pattern {}, which is beyond RE2's regular expressions",
                       patterns_key, quote(text), advice("write it more simply"));
    }
    const auto given = number(value, fmt::format("{} in {}", quote(text), patterns_key));
    for (std::size_t i = 0; i < modules.size(); ++i) {
      if (!numbers[i] && RE2::PartialMatch(modules[i], regex)) numbers[i] = given;
    }
  };
  if (graph.is(patterns, Kind::dict)) {
    graph.for_each_entry(patterns, try_pattern);
  } else if (!is_switched_off(graph, patterns)) {
    fail_usage("{} is {}, and not an object", patterns_key, shown_value(graph, patterns));
  }
  const std::optional<double> usual = number(json_.find(key), key);
  for (std::size_t i = 0; i < modules.size(); ++i) {
    // PEFT also takes a key that is the path itself, whatever it means as a pattern.
    if (!numbers[i]) numbers[i] = number(graph.find(patterns, modules[i]), patterns_key);
    if (!numbers[i]) numbers[i] = usual;
  }
  return numbers;
}

std::vector<LayerSettings> AdapterConfig::settings_of(
    const std::vector<std::string>& modules) const {
  constexpr double kDefaultAlpha = 8;
  return in_file(json_.path(), [&] {
    const auto alphas = numbers_for(modules, "lora_alpha", "alpha_pattern");
    const auto ranks = numbers_for(modules, "r", "rank_pattern");
    std::vector<LayerSettings> settings(modules.size());
    for (std::size_t i = 0; i < modules.size(); ++i)
      settings[i] = {alphas[i].value_or(kDefaultAlpha), ranks[i]};
    return settings;
  });
}

std::string_view AdapterConfig::saved_module_of(std::string_view name) const {
  for (std::size_t dot = name.find('.'); dot != name.npos; dot = name.find('.', dot + 1)) {
    const std::string_view module = name.substr(0, dot);
    // Some versions of PEFT do not list the heads that a task always saves.
    if (is_among(module, kTaskHeads) || (predicts_labels() && module == "pre_classifier"))
      return module;
    const auto ends_it = [&](const std::string& saved) { return module.ends_with(saved); };
    if (std::ranges::any_of(saved_modules_, ends_it)) return module;
  }
  return {};
}

}  // namespace ckpt::lora

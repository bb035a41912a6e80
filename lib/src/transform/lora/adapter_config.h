#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/common/model_config.h"

namespace ckpt::lora {

/// What `adapter_config.json` says of one layer.
struct LayerSettings {
  double alpha = 0;
  std::optional<double> rank;
};

/// The `adapter_config.json` of an adapter that is plain LoRA or DoRA.
class AdapterConfig {
 public:
  /// Throws for any other kind of adapter, and for a setting whose effect is unknown.
  explicit AdapterConfig(ModelConfig json);

  /// False if the key is missing.
  bool flag(std::string_view key) const;
  /// For each of these modules.
  std::vector<LayerSettings> settings_of(const std::vector<std::string>& modules) const;

  /// The module around the tensor `name` that was trained as a whole; empty if there is none.
  std::string_view saved_module_of(std::string_view name) const;
  bool predicts_labels() const { return task_ == "SEQ_CLS" || task_ == "TOKEN_CLS"; }
  bool predicts_words() const { return task_ == "CAUSAL_LM" || task_ == "SEQ_2_SEQ_LM"; }
  /// Whether its model is known to have no head that predicts words.
  bool lacks_word_head() const { return !task_.empty() && !predicts_words(); }

 private:
  void require_plain_lora() const;
  void require_plain_start() const;
  std::optional<double> number(Value value, std::string_view what) const;
  std::vector<std::optional<double>> numbers_for(const std::vector<std::string>& modules,
                                                 std::string_view key,
                                                 std::string_view patterns_key) const;

  ModelConfig json_;
  std::string task_;
  std::vector<std::string> saved_modules_;
};

}  // namespace ckpt::lora

#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "formats/common/model_config.h"
#include "model/names.h"
#include "transform/steps.h"

namespace ckpt::lora {

/// Where a tensor of the model is.
struct Place {
  enum class Origin : std::uint8_t {
    stored,
    omitted,   ///< It is tied to a stored one, and the file does without its name.
    added,     ///< By the adapter.
    left_out,  ///< By the selection. It has no tensor.
  };

  Origin origin = Origin::stored;
  const TensorNode* node = nullptr;  ///< Its own, or that of the one that it is tied to.
  std::size_t position = 0;          ///< Of a stored one, among the named tensors.
};

/// The checkpoint that an adapter goes into, by the names on disk.
class BaseModel {
 public:
  using Places = std::map<std::string, Place, std::less<>>;

  explicit BaseModel(Transformation& job);

  const std::vector<Named>& tensors() const { return tensors_; }
  const Places& places() const { return places_; }
  /// Null if there is none.
  const Place* find(std::string_view name) const;
  /// Does nothing if the name is taken. It counts as left out if the selection would not keep it.
  void add(const std::string& name, Place place);
  bool has_module(std::string_view module) const;

  /// The name on disk of what the model in memory calls `name`; unset if there is no such place.
  std::optional<std::string> name_on_disk(const std::string& name) const;
  /// Likewise for a module.
  std::optional<std::string> module_on_disk(const std::string& module) const;
  /// The error for something that has no place.
  [[noreturn]] void fail_missing(const std::string& name) const;
  /// Throws if the weight or its module is quantized, or is no dense tensor.
  void require_plain(const std::string& name) const;

  /// Unset if the model has none.
  std::optional<ModelConfig> config;
  /// A setting of the language model, which may be inside `text_config`; else `kAbsent`.
  Value setting(std::string_view key) const;
  /// Whether the config, or one inside it, has one of these as its `model_type`.
  bool is_of_type(std::string_view types) const;
  /// That of the config itself; may be empty.
  std::string_view own_type() const;
  bool has_type() const { return !types_.empty(); }
  /// Whether the first axis of a tensor is as long as the config's vocabulary.
  bool has_row_per_word(const Tensor& tensor) const;

 private:
  std::vector<std::string> spellings_of(const std::string& path) const;

  Transformation& job_;
  std::vector<Named> tensors_;
  Places places_;
  std::set<std::string, std::less<>> ambiguous_;
  std::vector<std::string> types_;
  std::set<std::string, std::less<>> prefixes_;
};

}  // namespace ckpt::lora

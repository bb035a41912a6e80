#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "model/contents.h"

namespace ckpt {

/// A JSON object that describes a model, such as a folder's `config.json`. Dots in a key lead into
/// nested objects, as in "text_config.dtype".
class ModelConfig {
 public:
  /// Text that is not a JSON object is a usage error that names `path`.
  ModelConfig(std::string path, std::string_view text);
  /// The config that goes with a checkpoint, as the steps so far left it. Unset if it has none.
  static std::optional<ModelConfig> of(const Contents& contents);

  const std::string& path() const { return path_; }
  const Graph& graph() const { return graph_; }
  Value root() const { return root_; }
  /// `kAbsent` if there is no such key.
  Value find(std::string_view key) const;

  /// Keeps the key's place if it has one, and makes the objects that lead to it.
  void set(std::string_view key, std::string_view json);
  void erase(std::string_view key);

  /// As Python's `json` would indent it.
  std::string text() const;
  /// Later steps, and a save as a model folder, then see this config.
  void store_in(Contents& contents) const { contents.edited_config = text(); }

 private:
  std::string path_;
  Graph graph_;
  Value root_ = kAbsent;
};

}  // namespace ckpt

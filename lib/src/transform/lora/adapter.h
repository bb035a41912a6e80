#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/contents.h"
#include "transform/lora/adapter_config.h"

namespace ckpt::lora {

// Names here are those of the model in memory, without what PEFT adds to them.

/// The low-rank pair of one module.
struct AdaptedLayer {
  std::string module;
  bool is_embedding = false;
  Tensor a;  ///< [rank, in, kernel...]
  Tensor b;  ///< [out, rank, 1...]
  double scale = 1;
  std::optional<Tensor> bias;       ///< Of `out` elements.
  std::optional<Tensor> magnitude;  ///< Likewise.
};

/// A tensor that the adapter holds in full.
struct SavedTensor {
  std::string name;
  Tensor tensor;
  /// It is the base's own tensor as it was in training, so names that are tied to it follow.
  bool is_of_base = false;
};

/// A PEFT folder, whose tensors are checked against each other and against its config.
struct Adapter {
  std::string path;
  AdapterConfig config;
  std::vector<AdaptedLayer> layers = {};
  std::vector<SavedTensor> saved = {};
};

/// The warnings and checksums of its weights file go to `base`.
Adapter open_adapter(const std::string& path, Contents& base);

}  // namespace ckpt::lora

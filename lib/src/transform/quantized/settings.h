#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <utility>

#include "model/contents.h"

namespace ckpt::quantized {

/// Rows and columns.
using BlockSize = std::pair<std::uint64_t, std::uint64_t>;

/// What a model's config says about its quantization. Where it has several settings for different
/// layers, all are listed, and a layer's shapes tell which is its own.
struct Settings {
  std::string path;  ///< Empty if there is no config.
  std::set<std::string> methods;
  std::set<std::string> model_types;
  std::set<BlockSize> blocks;  ///< Of a weight that is [out, in]. A group is a block of one row.
  std::set<unsigned> bits;
  bool some_symmetric = false;
  bool some_asymmetric = false;
  bool reorders_inputs = false;
  bool is_gptq_v2 = false;

  bool has(const std::string& method) const { return methods.contains(method); }
};

/// Reads the settings and takes them out of the config. Throws for a scheme that is not supported.
Settings take_settings(Contents& contents);

}  // namespace ckpt::quantized

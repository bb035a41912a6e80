#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ckpt/checkpoint.h"

namespace ckpt {

enum class Preset {
  unset,  ///< Like `none`, but saving across frameworks remarks on it.
  none,
  torch_to_paddle,
  paddle_to_torch,
};

struct CastRule {
  DType to = DType::float32;
  std::string glob = {};           ///< Empty: every name.
  std::optional<DType> from = {};  ///< Unset: every dtype of the same family as `to`.
};

/// Keeps the bits of the tensors of one dtype, and gives them another dtype of the same size.
struct DTypeView {
  DType from = DType::uint16;
  DType to = DType::bfloat16;
};

/// Steps that are applied in this order, each to the names that the one before left.
/// The manual's page on commands describes them under the flags of the same names.
struct Transforms {
  std::optional<std::string> root;
  bool state_dict = false;
  std::vector<std::string> include;
  std::vector<std::string> exclude;
  bool tensors_only = false;
  std::vector<std::string> strip_prefix;
  std::string add_prefix;
  std::vector<std::string> rename;  ///< "REGEX=REPLACEMENT"
  Preset preset = Preset::unset;
  std::vector<std::string> transpose;
  std::vector<std::string> no_transpose;
  std::vector<CastRule> casts;  ///< The last one that matches wins.
  /// A checkpoint whose names, shapes and dtypes the result must have. Not owned.
  const Checkpoint* like = nullptr;
  bool drop_tied = false;  ///< Keep only the first name of tied tensors.

  bool allow_overflow = false;
  bool allow_unmatched = false;

  /// Applied right after `tensors_only`. The last one that matches wins.
  std::vector<DTypeView> view_dtypes = {};

  // These three come next, in this order, before any renaming.

  /// Replace each quantized weight and its scales by one tensor of this dtype.
  std::optional<DType> dequantize = {};
  std::vector<std::string> adapters = {};  ///< Folders of LoRA adapters to merge.
  std::vector<std::string> recipes = {};   ///< Paths of recipe files.
  bool reverse = false;                    ///< Undo the recipes, last step first.
};

/// Something that a transform did or chose not to do.
struct Decision {
  std::string name;
  /// "transpose", "keep", "rename", "drop", "add", "cast", "view", "reshape", "dequantize",
  /// "merge", "replace", or the name of a recipe's step.
  std::string action;
  std::string reason;
  Wording wording = {};  ///< The reason as data, if it names an option.
};

/// Changes `checkpoint` lazily: data is cast and transposed when it is read, so that is when an
/// overflow is thrown. If this throws, the checkpoint is valid but partly transformed.
std::vector<Decision> transform(Checkpoint& checkpoint, const Transforms& transforms);

}  // namespace ckpt

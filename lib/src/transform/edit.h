#pragma once

#include <functional>
#include <string>
#include <vector>

#include "model/contents.h"
#include "model/names.h"

namespace ckpt {

struct NewTensor {
  Tensor tensor;
  std::string name = {};  ///< Empty: that of the first tensor that the edit takes.
  /// It is the first one taken in all but its elements, and this may change the rest. Optional.
  std::function<void(TensorNode&)> amend = {};
};

/// Replaces some tensors by others, which stand where the first one stood.
struct Edit {
  /// Positions in the checkpoint's `named_tensors`, since two can have one name. At least one.
  std::vector<std::size_t> takes;
  std::vector<NewTensor> gives;
  /// Says what is computed, such as "cast to float16". Edits that do the same to tied tensors give
  /// tied tensors. Views of tied tensors are tied without it.
  std::string operation = {};
};

/// `tensors` are the checkpoint's `named_tensors`, of which each is taken once at most. A name that
/// is there already, or that does not fit the dict of the first tensor taken, is a usage error that
/// blames `step`. To rename or drop plain values too, pass the `named_leaves` instead.
void apply_edits(Contents& contents, const std::vector<Named>& tensors, std::vector<Edit> edits,
                 const Message& step);

/// Whether every new name fits the dict that its edit's first value is in. `leaves` are the
/// checkpoint's `named_leaves`.
bool new_names_fit(const Contents& contents, const std::vector<Named>& leaves,
                   const std::vector<Edit>& edits);

}  // namespace ckpt

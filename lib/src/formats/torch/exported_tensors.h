#pragma once

#include <map>
#include <utility>

#include "model/contents.h"

namespace ckpt {

/// Adds the tensors that a `.pt2` archive describes in JSON, and not in a pickle.
class ExportedTensors {
 public:
  explicit ExportedTensors(Contents& contents) : contents_(contents) {}

  /// `meta` is a `TensorMeta` of torch's export schema.
  Value add_raw(const SourcePtr& storage, const Graph& json, Value meta, bool is_big_endian);
  Value add_view(Tensor view);

 private:
  Value add_fake(const Tensor& view);

  Contents& contents_;
  std::map<std::pair<const Source*, DType>, SourcePtr> swapped_;  // It keeps tied tensors tied.
};

}  // namespace ckpt

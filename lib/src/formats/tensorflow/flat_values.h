#pragma once

#include <functional>
#include <string_view>
#include <unordered_set>

#include "model/contents.h"

// How TensorFlow's and Keras's files become a checkpoint.

namespace ckpt {

/// Makes the root of `contents` a dict from whole names to values.
class FlatValues {
 public:
  explicit FlatValues(Contents& contents);

  /// Throws if the name is taken.
  void add(std::string_view name, Value value);

 private:
  Contents& contents_;
  std::unordered_set<std::string_view> names_;
};

/// An array of strings, as bytes in nested lists. `next` gives each in C order. There must be that
/// many in the file.
Value add_string_array(Graph& graph, const Shape& shape, const std::function<std::string()>& next);

}  // namespace ckpt

#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "model/annotation.h"
#include "model/tensor.h"

namespace ckpt {

/// A node of a `Graph`.
enum class Value : std::uint32_t {};
constexpr Value kAbsent{0};

enum class Layout : std::uint8_t {
  dense,
  quantized,  ///< The view holds the integers, and `details` the scales and zero points.
  sparse,     ///< No storage: `details` is the call that rebuilds it from other tensors.
  nested,     ///< Likewise.
  meta,       ///< Likewise, but there is no data at all.
  untyped,    ///< Bytes whose dtype and shape are recorded nowhere.
  numpy_raw,  ///< Bytes of NumPy strings, dates or records: `details` is (descr, fortran, shape).
  blocks,     ///< Bytes of GGUF's quantized blocks: `details` is (the type's name, shape).
};

/// A tensor with the annotations that formats keep beside it.
struct TensorNode {
  Tensor view;
  Layout layout = Layout::dense;
  bool parameter = false;
  bool requires_grad = false;
  bool outsized = false;  ///< It repeats its storage past the limit: it cannot be read out.
  std::string internal_name = {};  ///< Paddle's `linear_0.w_0`, if it is not keyed by that.
  AnnotationList annotations = {};
  Value details = kAbsent;
  Value subclass = kAbsent;
  Value attributes = kAbsent;  ///< Python attributes of a torch tensor.
  /// The call that a pickled array was made by, if that gives more than a plain `numpy.ndarray`.
  Value array_call = kAbsent;

  bool has(const Annotation& annotation) const { return annotations.has(annotation); }
};

}  // namespace ckpt

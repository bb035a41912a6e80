#pragma once

#include <cstdint>
#include <memory>
#include <string>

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
};

class ChecksummedSource;
using Checksums = std::vector<std::shared_ptr<const ChecksummedSource>>;

/// None for null.
inline Checksums checksums_of(const std::shared_ptr<const ChecksummedSource>& record) {
  return record ? Checksums{record} : Checksums{};
}

/// A tensor with the annotations that formats keep beside it.
struct TensorNode {
  Tensor view;
  Layout layout = Layout::dense;
  bool parameter = false;
  bool requires_grad = false;
  bool bare_array = false;       ///< A NumPy array among its framework's own tensors.
  bool keep_strides = false;     ///< Its memory order was chosen in torch, so torch gets it back.
  bool optimizer_state = false;  ///< Belongs in a `.pdopt`.
  bool script_state = false;     ///< A parameter or buffer of a TorchScript module.
  bool maybe_bfloat16 = false;   ///< A `u2` array in a pickle that may be Paddle's.
  bool bare_storage = false;     ///< A torch storage that belongs to no tensor.
  bool outsized = false;         ///< It repeats its storage past the limit: it cannot be read out.
  std::string internal_name = {};    ///< Paddle's `linear_0.w_0`, if it is not keyed by that.
  std::string structured_name = {};  ///< Paddle's `fc.weight`, if it is not keyed by that.
  Value details = kAbsent;
  Value subclass = kAbsent;
  Value attributes = kAbsent;  ///< Python attributes of a torch tensor.
  /// The call that a pickled array was made by, if that gives more than a plain `numpy.ndarray`.
  Value array_call = kAbsent;
  Checksums checksums = {};  ///< The records that hold its data.
};

}  // namespace ckpt

#pragma once

#include <vector>

#include "ckpt/tensor.h"

namespace ckpt {

/// A box of a larger tensor.
struct TensorBox {
  Shape offset;
  Shape shape;
  SourcePtr bytes;  ///< Its elements in C order.
};

/// The tensor that the pieces make up. Throws a "damaged" error, which says where, unless they
/// cover each element exactly once.
Tensor concat_boxes(DType dtype, const Shape& shape, std::vector<TensorBox> pieces);

/// `parts` one after the other along `axis`. They agree in their dtype and in all other axes.
Tensor concatenate(const std::vector<Tensor>& parts, std::size_t axis);

}  // namespace ckpt

#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/tensor.h"
#include "model/graph.h"

namespace ckpt {

/// From a kind and size such as "f4", without the byte order.
std::optional<DType> dtype_of_numpy_code(std::string_view code);
/// The dtype is one of `numpy_dtypes()`.
std::string_view numpy_code(DType dtype);
char numpy_byte_order(DType dtype);
std::vector<DType> numpy_dtypes();
bool is_numpy_dtype(DType dtype);

struct ArrayHeader {
  DType dtype = DType::float32;
  bool big_endian = false;
  bool fortran_order = false;
  Shape shape;
};

Tensor array_tensor(const ArrayHeader& header, SourcePtr data);

/// Adds the element of a tensor without dimensions, which is not complex, as a plain number.
Value add_scalar_number(Graph& graph, const Tensor& scalar);
/// The element that a number marked as a NumPy scalar stands for.
std::string scalar_bytes(const Graph& graph, Value number);

}  // namespace ckpt
